-- Instances that start together take turns.
SELECT pg_advisory_xact_lock(1);

CREATE TABLE IF NOT EXISTS profiles (
    id      bigint PRIMARY KEY,
    name    text NOT NULL,
    city    text NOT NULL,
    age     integer NOT NULL,
    premium boolean NOT NULL,
    spend   double precision NOT NULL
);

-- The outbox: a row commits with its change, whichever program made that.
CREATE TABLE IF NOT EXISTS profile_changes (
    seq bigserial PRIMARY KEY,
    id  bigint NOT NULL
);

CREATE OR REPLACE FUNCTION note_profile_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO profile_changes (id)
    SELECT DISTINCT id FROM (VALUES (OLD.id), (NEW.id)) AS ids (id) WHERE id IS NOT NULL;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER profile_changed AFTER INSERT OR UPDATE OR DELETE ON profiles
FOR EACH ROW EXECUTE FUNCTION note_profile_change();

CREATE OR REPLACE FUNCTION note_all_profiles() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO profile_changes (id) SELECT id FROM profiles;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER profiles_truncated BEFORE TRUNCATE ON profiles
EXECUTE FUNCTION note_all_profiles();

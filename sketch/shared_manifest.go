package sketch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

// Within a generation a filter only moves forward:
//
//	missing → creating → filling → complete
//
// A repair begins a new generation at creating, and Clear one at clearing, which
// leads to missing. Pages are made only while creating, and bits are set only
// after it. So a page that was lost stays visibly lost until the next generation,
// which needs a new Fill. Whoever meets creating or clearing finishes that work.
const (
	missing  = ""
	creating = "creating"
	filling  = "filling"
	complete = "complete"
	clearing = "clearing"
)

const manifestFormat = "%d %s %d %d %x"

// A manifest describes a filter in Redis. It is immutable.
type manifest struct {
	shape
	state      string
	generation uint64 // random, never 0

	text    string // as Redis holds it; empty if missing
	trailer string // what ends each page
}

func newManifest(s shape, state string, generation uint64) *manifest {
	return &manifest{
		shape: s, state: state, generation: generation,
		text:    fmt.Sprintf(manifestFormat, bloomVersion, state, s.blocks, s.rounds, generation),
		trailer: string(s.appendHeader(nil)),
	}
}

func newGeneration(s shape, state string) *manifest { return newManifest(s, state, rand.Uint64()|1) }

func (m *manifest) in(state string) *manifest { return newManifest(m.shape, state, m.generation) }

func (m *manifest) writable() bool { return m.state == filling || m.state == complete }

func parseManifest(text string) (*manifest, error) {
	var m manifest
	if text == "" {
		return &m, nil
	}
	var version int
	_, err := fmt.Sscanf(text, manifestFormat, &version, &m.state, &m.blocks, &m.rounds, &m.generation)
	if version > bloomVersion {
		return nil, fmt.Errorf("%w: Bloom filter has version %d, and this release reads %d", ErrDamaged, version, bloomVersion)
	}
	knownState := m.writable() || m.state == creating || m.state == clearing
	if parsed := m.in(m.state); err == nil && knownState && m.valid() && m.generation != 0 && parsed.text == text {
		return parsed, nil
	}
	return nil, fmt.Errorf("%w: not the manifest of a Bloom filter", ErrDamaged)
}

// guarded returns a script that runs body only if the manifest, KEYS[1], is
// ARGV[1]. Otherwise it answers with a list that holds the real one.
func guarded(body string) *wire.Script {
	return wire.NewScript(`local manifest = redis.call('GET', KEYS[1]) or ''
if manifest ~= ARGV[1] then return {manifest} end` + body)
}

var (
	confirmScript = guarded(`
return 1`)

	// ARGV: manifest, its successor, the TTL of a new filter.
	advanceScript = guarded(`
if ARGV[2] == '' then return redis.call('UNLINK', KEYS[1]) end
redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL')
return manifest == '' and ARGV[3] ~= '0' and redis.call('PEXPIRE', KEYS[1], ARGV[3]) or 1`)
)

// run sends guarded scripts. If the manifest has changed, it learns the new one
// and returns errChanged.
func (s *bloomStore) run(ctx context.Context, write bool, cmds ...redis.Cmder) error {
	if err := s.redis.Do(ctx, &wire.Call{Cmds: cmds, Write: write}); err != nil {
		return err
	}
	for _, cmd := range cmds {
		if list, ok := reply(cmd).([]any); ok {
			text, _ := list[0].(string)
			m, err := parseManifest(text)
			if err != nil {
				return fmt.Errorf("sketch: key %q: %w", s.key, err)
			}
			s.known.Store(m)
			return errChanged
		}
	}
	return nil
}

// confirm returns errChanged unless Redis has m.
func (s *bloomStore) confirm(ctx context.Context, m *manifest) error {
	return s.run(ctx, false, confirmScript.Cmd(1, s.key, m.text))
}

// load returns the manifest as Redis has it now.
func (s *bloomStore) load(ctx context.Context) (*manifest, error) {
	m := s.known.Load()
	err := s.confirm(ctx, m)
	if errors.Is(err, errChanged) {
		return s.known.Load(), nil
	}
	return m, err
}

func (s *bloomStore) advance(ctx context.Context, from, to *manifest) error {
	err := s.run(ctx, true, advanceScript.Cmd(1, s.key, from.text, to.text, s.ttl))
	if err == nil {
		s.known.Store(to)
	}
	return err
}

// build returns the manifest of a filter that takes bits, making one if need be.
func (s *bloomStore) build(ctx context.Context) (built *manifest, err error) {
	if err := s.building.take(ctx); err != nil {
		return nil, err
	}
	defer s.building.release()
	err = s.retry(func(m *manifest) error {
		var err error
		switch m.state {
		case missing:
			err = s.advance(ctx, m, newGeneration(s.wanted, creating))
		case creating:
			if err = s.makePages(ctx, m); err == nil {
				err = s.advance(ctx, m, m.in(filling))
			}
		case clearing:
			err = s.finishClearing(ctx, m)
		default:
			built = m
			return nil
		}
		if err == nil {
			return errChanged
		}
		return err
	})
	return built, err
}

// repair is build, and also replaces lost pages.
func (s *bloomStore) repair(ctx context.Context) (m *manifest, err error) {
	err = s.retry(func(*manifest) error {
		if m, err = s.build(ctx); err != nil {
			return err
		}
		if whole, err := s.intact(ctx, m); whole || err != nil {
			return err
		}
		if err := s.advance(ctx, m, newGeneration(m.shape, creating)); err != nil {
			return err
		}
		return errChanged
	})
	return m, err
}

func (s *bloomStore) clear(ctx context.Context) error {
	return s.retry(func(*manifest) error {
		text := redis.NewStringCmd(ctx, "get", s.key)
		if err := s.redis.Read(ctx, text); err != nil {
			return err
		}
		from, err := parseManifest(text.Val())
		if err != nil || from.state == missing {
			// Pages may outlive their manifest.
			from = &manifest{shape: s.wanted, text: text.Val()}
		}
		m := newGeneration(from.shape, clearing)
		if err := s.advance(ctx, from, m); err != nil {
			return err
		}
		if err := s.finishClearing(ctx, m); !errors.Is(err, errChanged) {
			return err
		}
		return nil // someone else has finished it, or has begun a Clear of their own
	})
}

func (s *bloomStore) finishClearing(ctx context.Context, m *manifest) error {
	if err := s.removePages(ctx, m); err != nil {
		return err
	}
	return s.advance(ctx, m, &manifest{})
}

package bitmap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A view reads a shard over several round trips. It keeps to the epoch that it
// first meets, and returns errStale if Clear or Repair starts another.
type view struct {
	*shard
	epoch string

	// early is a reading of the head, for the series earlyOf, that began the query.
	early   head
	earlyOf []series
}

// views begins a query about some series, reading all heads in one round trip.
// A shard that is not open is left for its view to look into.
func (s *store) views(ctx context.Context, of []series) (*[shards]view, error) {
	all := new([shards]view)
	for i := range all {
		all[i].shard = &s.shards[i]
	}
	if len(of) == 0 || len(headFields)+len(of) > s.wire.MaxElements() {
		return all, nil
	}
	var cmds [shards]redis.Cmder
	for i := range all {
		cmds[i] = all[i].askFields(ctx, of)
	}
	if err := s.wire.Read(ctx, cmds[:]...); err != nil && !redis.HasErrorPrefix(err, "WRONGTYPE") {
		return nil, err
	}
	for i := range all {
		if v, fields := &all[i], fieldsOf(cmds[i].(*redis.SliceCmd)); v.isOpen(fields) {
			h, err := v.accept(fields)
			if err != nil {
				return nil, err
			}
			v.early, v.earlyOf = h, of
		}
	}
	return all, nil
}

// withView runs fn, and again for as long as its view turns stale.
func (sh *shard) withView(fn func(*view) error) error { return (&view{shard: sh}).try(fn) }

func (v *view) try(fn func(*view) error) error {
	for ; ; v = (&view{shard: v.shard}) {
		if err := fn(v); !errors.Is(err, errStale) {
			return err
		}
	}
}

// head is a reading of a shard's head. That of a new name is empty.
type head struct {
	users   int // ordinals handed out
	buckets int
	erased  string // changes whenever a user is erased
	horizon Day
	states  map[series]state
}

var headFields = []any{"version", "epoch", "size", "buckets", "erased", "horizon", "new"}

// head reads the head with the states of the given series, where they exist.
func (v *view) head(ctx context.Context, of []series) (head, error) {
	if len(headFields)+len(of) > v.wire.MaxElements() && len(of) > 0 {
		return v.wholeHead(ctx)
	}
	return v.readHead(ctx, func() (map[string]string, error) {
		cmd := v.askFields(ctx, of)
		if err := v.wire.Read(ctx, cmd); err != nil {
			return nil, err
		}
		return fieldsOf(cmd), nil
	})
}

// headFor is head for a caller to whom the start of the query is recent enough.
func (v *view) headFor(ctx context.Context, of ...series) (head, error) {
	if slices.ContainsFunc(of, func(s series) bool { return !slices.Contains(v.earlyOf, s) }) {
		return v.head(ctx, of)
	}
	return v.early, nil
}

func (sh *shard) askFields(ctx context.Context, of []series) *redis.SliceCmd {
	args := append(append(make([]any, 0, 2+len(headFields)+len(of)), "hmget", sh.key), headFields...)
	for _, s := range of {
		args = append(args, string(s))
	}
	return redis.NewSliceCmd(ctx, args...)
}

func fieldsOf(cmd *redis.SliceCmd) map[string]string {
	fields, names := make(map[string]string, len(cmd.Val())), cmd.Args()[2:]
	for i, value := range cmd.Val() {
		if value != nil {
			fields[text(names[i])] = text(value)
		}
	}
	return fields
}

// isOpen is the test that lua/frame.lua makes.
func (sh *shard) isOpen(fields map[string]string) bool {
	epoch, known := fields["epoch"], *sh.knownEpoch.Load()
	return fields["version"] == layoutVersion && epoch != "" && (fields["new"] == "" || known == "" || known == epoch)
}

// wholeHead reads the head with the state of every series.
func (v *view) wholeHead(ctx context.Context) (head, error) {
	return v.readHead(ctx, func() (map[string]string, error) {
		cmd := redis.NewMapStringStringCmd(ctx, "hgetall", v.key)
		if err := v.wire.Read(ctx, cmd); err != nil {
			return nil, err
		}
		return cmd.Val(), nil
	})
}

func (v *view) readHead(ctx context.Context, read func() (map[string]string, error)) (head, error) {
	var fields map[string]string
	r := v.one(ctx, false, func() (r result) {
		fields, r.err = read()
		if redis.HasErrorPrefix(r.err, "WRONGTYPE") || r.err == nil && !v.isOpen(fields) {
			fields, r.err = nil, errShut
		}
		return r
	})
	if r.err != nil || fields == nil {
		return head{horizon: minDay}, r.err
	}
	return v.accept(fields)
}

// accept takes the fields of an open head as the view's next reading.
func (v *view) accept(fields map[string]string) (head, error) {
	v.saw(fields["epoch"])
	if v.epoch == "" {
		v.epoch = fields["epoch"]
	} else if v.epoch != fields["epoch"] {
		return head{}, errStale
	}
	h, ok := parseHead(fields)
	if !ok {
		return head{}, fmt.Errorf("%w: the fields of %s are damaged; delete that key and Repair", ErrLost, v.key)
	}
	return h, nil
}

func parseHead(fields map[string]string) (h head, ok bool) {
	users, _, _ := strings.Cut(fields["size"], " ")
	h = head{erased: fields["erased"], horizon: parseHorizon(fields["horizon"]), states: map[series]state{}}
	var err1, err2 error
	h.users, err1 = strconv.Atoi(users)
	h.buckets, err2 = strconv.Atoi(fields["buckets"])
	if err1 != nil || err2 != nil || h.users < 0 || h.users > maxExtent || h.buckets < 1 || h.buckets > maxBuckets {
		return head{}, false
	}
	for name, value := range fields {
		if s := series(name); strings.IndexByte(name, ':') == 1 {
			if h.states[s], ok = parseState(s, value); !ok || !s.valid() {
				return head{}, false
			}
		}
	}
	return h, true
}

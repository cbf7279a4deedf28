package bitmap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/hotset-cache/hotset/internal/wire"
)

// A store is the records under one name. It knows ids only as text.
type store struct {
	name   string
	wire   *wire.Client
	shards [shards]shard
	cache  *cache
}

type shard struct {
	*store
	index int
	key   string // of the head, and the start of every other
	// lead opens every script's arguments: the head, a key that never exists,
	// and the version. Scripts compute their other keys, and so must not run
	// while Cluster moves the slot; it holds back those that name a missing key.
	lead                   []any
	puts, peeks, histories merger
	knownEpoch             atomic.Pointer[string] // the last one seen, or ""
	fetching               chan struct{}          // held while pages are fetched for the cache
}

func newStore(name string, rdb redis.UniversalClient, maxBytes int64, limits wire.Options) (*store, error) {
	if err := wire.CheckName(name); err != nil {
		return nil, fmt.Errorf("bitmap: %w", err)
	}
	if strings.ContainsAny(name, "{}\x00") {
		return nil, fmt.Errorf("bitmap: Name %q must not contain braces or a NUL byte", name)
	}
	client, err := wire.New(rdb, limits)
	if err != nil {
		return nil, fmt.Errorf("bitmap: %w", err)
	}
	s := &store{name: name, wire: client}
	if s.cache, err = newCache(maxBytes); err != nil {
		return nil, err
	}
	for i := range s.shards {
		sh := &s.shards[i]
		sh.store, sh.index, sh.key = s, i, s.keyPrefix()+strconv.Itoa(i)+"}"
		sh.lead = []any{sh.key, sh.key + ":none", layoutVersion}
		sh.puts.shard, sh.puts.script = sh, putScript
		sh.peeks.shard, sh.peeks.script = sh, peekScript
		sh.histories.shard, sh.histories.script = sh, historyScript
		sh.knownEpoch.Store(new(string))
		sh.fetching = make(chan struct{}, 1)
	}
	return s, nil
}

func (s *store) keyPrefix() string { return wire.Reserved + "bitmap:{" + s.name + ":" }

// locate returns the shard and the tag of a user.
func locate[K wire.Key](s *store, user K) (*shard, tag, error) {
	i, t, err := tagOf(wire.FormatKey("", user))
	return &s.shards[i], t, err
}

// eachShard runs fn on all shards at once, so that they share round trips.
func (s *store) eachShard(fn func(*shard) error) error {
	return inParallel(func(i int) error { return fn(&s.shards[i]) })
}

func inParallel(fn func(shard int) error) error {
	var g errgroup.Group
	for i := 1; i < shards; i++ {
		g.Go(func() error { return fn(i) })
	}
	return cmp.Or(fn(0), g.Wait())
}

// A result is the outcome of one operation of a script.
type result struct {
	value   any // int64, string or []any
	err     error
	horizon Day // the first day that the shard keeps
}

// send runs a script on operations, given as their arguments end to end. The
// results have errShut if the shard was not open.
func (sh *shard) send(ctx context.Context, sc script, args []any) []result {
	var cmds []redis.Cmder
	perCommand := max(1, (sh.wire.MaxElements()-len(sh.lead)-2)/sc.arity)
	for ops := range slices.Chunk(args, perCommand*sc.arity) {
		stamp := ""
		if sc.writes {
			stamp = newStamp()
		}
		cmds = append(cmds, sc.Cmd(2, slices.Concat(sh.lead, []any{stamp, *sh.knownEpoch.Load()}, ops)...))
	}
	err := sh.wire.Do(ctx, &wire.Call{Cmds: cmds, Write: sc.writes})
	results := make([]result, len(args)/sc.arity)
	if wire.Abandoned(err) {
		fail(results, err)
		return results
	}
	for i, cmd := range cmds {
		sh.unpack(cmd.(*redis.Cmd), results[i*perCommand:min((i+1)*perCommand, len(results))])
	}
	return results
}

func (sh *shard) unpack(cmd *redis.Cmd, results []result) {
	reply, err := cmd.Slice()
	switch {
	case errors.Is(err, redis.Nil):
		err = errShut
	case err == nil && len(reply) != 1+len(results):
		err = fmt.Errorf("bitmap: %d results for %d operations", len(reply)-1, len(results))
	}
	if err != nil {
		fail(results, err)
		return
	}
	epoch, firstKept, _ := strings.Cut(text(reply[0]), " ")
	sh.saw(epoch)
	horizon := parseHorizon(firstKept)
	for i, value := range reply[1:] {
		results[i] = result{value: value, horizon: horizon}
		if err, ok := value.(error); ok {
			results[i] = result{err: opError(err)}
		}
	}
}

func fail(results []result, err error) {
	for i := range results {
		results[i].err = err
	}
}

func (sh *shard) saw(epoch string) {
	if *sh.knownEpoch.Load() != epoch {
		sh.knownEpoch.Store(new(epoch))
	}
}

// seen reports whether the records have been found in Redis. If all of them
// vanish, that is then a loss and not a new name.
func (s *store) seen() bool {
	for i := range s.shards {
		if *s.shards[i].knownEpoch.Load() != "" {
			return true
		}
	}
	return false
}

// run is send for a shard that is known to be open, failing as a whole.
func (sh *shard) run(ctx context.Context, sc script, args ...any) ([]result, error) {
	if len(args) == 0 {
		return nil, nil
	}
	results := sh.send(ctx, sc, args)
	for _, r := range results {
		if errors.Is(r.err, errShut) {
			return nil, lostError(sh.key)
		} else if r.err != nil {
			return nil, r.err
		}
	}
	return results, nil
}

// one runs a single operation, and opens the shard if that is what it takes.
// Where nothing was ever written and create is false, the result is zero.
func (sh *shard) one(ctx context.Context, create bool, op func() result) result {
	r := op()
	if !errors.Is(r.err, errShut) {
		return r
	}
	if err := sh.open(ctx, create); errors.Is(err, errEmpty) {
		return result{horizon: minDay}
	} else if err != nil {
		return result{err: err}
	}
	if r = op(); errors.Is(r.err, errShut) {
		r.err = lostError(sh.key)
	}
	return r
}

// call is one for an operation that creates nothing.
func (sh *shard) call(ctx context.Context, sc script, args ...any) result {
	return sh.one(ctx, false, func() result { return sh.send(ctx, sc, args)[0] })
}

// text, number and list read a reply, in which nil stands for the zero value.
func text(v any) string  { s, _ := v.(string); return s }
func number(v any) int64 { n, _ := v.(int64); return n }
func list(v any) []any   { l, _ := v.([]any); return l }

func parseHorizon(s string) Day {
	if s == "" {
		return minDay
	}
	day, _ := strconv.Atoi(s) // only horizonScript writes it
	return Day(day)
}

package sketch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/hotset-cache/hotset/internal/wire"
)

const (
	commandsPerSend = 256
	senders         = 4 // so that Redis works on one part while the next is encoded
	sendTimeout     = 5 * time.Second
	maxUnpack       = 1000 // Lua passes only a few thousand values to a command
	tempPrefix      = wire.Reserved + "tmp:"
)

var (
	// ARGV: TTL, items.
	addScript = wire.NewScript(`
redis.call('PFADD', KEYS[1], unpack(ARGV, 2))
return ARGV[1] == '0' and 0 or redis.call('PEXPIRE', KEYS[1], ARGV[1])`)

	// KEYS: destination, temporary key. ARGV: TTL, HyperLogLog. A proxy routes a
	// script by its first key, so both keys are on one server.
	mergeScript = wire.NewScript(`
if not redis.call('SET', KEYS[1], ARGV[2], 'NX') then
  redis.call('SET', KEYS[2], ARGV[2], 'PX', 60000)
  local merged = redis.pcall('PFMERGE', KEYS[1], KEYS[2])
  redis.call('UNLINK', KEYS[2])
  if merged.err then return merged end
end
return ARGV[1] == '0' and 0 or redis.call('PEXPIRE', KEYS[1], ARGV[1])`)
)

func (u *Uniques) flush(ctx context.Context) error {
	if err := u.flushing.take(ctx); err != nil {
		return err
	}
	defer u.flushing.release()
	err := u.flushOnce(ctx)
	// One broken connection should not cost Close its items.
	if errors.Is(err, ErrOutcomeUnknown) && !wire.Abandoned(err) {
		err = u.flushOnce(ctx)
	}
	return err
}

func (u *Uniques) flushOnce(ctx context.Context) error {
	deltas := u.backlog.seal()
	if len(deltas) == 0 {
		return nil
	}
	if err := u.learnDialect(ctx); err != nil {
		return err
	}
	// A flush gives up at the first part that gets no answer, so what has piled up
	// for a server that is down must come last.
	slices.SortFunc(deltas, func(a, b *delta) int { return cmp.Compare(a.place, b.place) })
	var group errgroup.Group
	var giveUp atomic.Bool
	group.SetLimit(senders)
	for part := range slices.Chunk(deltas, commandsPerSend) {
		group.Go(func() error {
			defer clear(part) // what is released must not stay in memory
			skip := giveUp.Load()
			for _, d := range part {
				d.stepBack(skip)
			}
			s := sender{Uniques: u, failed: map[*delta]bool{}}
			if !skip && !s.sendAll(ctx, part) {
				giveUp.Store(true)
			}
			return s.err
		})
	}
	return group.Wait()
}

// A sender takes a part of a flush to Redis.
type sender struct {
	*Uniques
	cmds     []redis.Cmder
	owners   []*delta // of each command
	queued   []*delta // those with no command still to come
	failed   map[*delta]bool
	err      error // the first
	answered bool  // some server has answered
}

// sendAll reports whether it is worth going on. One bad key, or one node of a
// Cluster that is down, must not hold up the other keys.
func (s *sender) sendAll(ctx context.Context, deltas []*delta) bool {
	left, err := s.rewrite(ctx, deltas)
	if s.err = err; err != nil {
		return false
	}
	s.answered = len(left) < len(deltas)
	for _, d := range left {
		for cmd := range s.commands(d) {
			if len(s.cmds) == commandsPerSend && !s.send(ctx) {
				return false
			}
			s.cmds, s.owners = append(s.cmds, cmd), append(s.owners, d)
		}
		s.queued = append(s.queued, d)
	}
	return s.send(ctx)
}

func (s *sender) send(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	if err := s.redis.Write(ctx, s.cmds...); wire.Abandoned(err) {
		s.err = err
		return false
	}
	for i, cmd := range s.cmds {
		err := cmd.Err()
		s.answered = s.answered || err == nil || wire.Refused(err)
		if err == nil {
			continue
		}
		s.failed[s.owners[i]] = true
		if s.err == nil {
			s.err = fmt.Errorf("sketch: flushing %q: %w", s.prefix+s.owners[i].key, err)
		}
	}
	for _, d := range s.queued {
		if !s.failed[d] {
			s.release(d)
		}
	}
	s.cmds, s.owners, s.queued = s.cmds[:0], s.owners[:0], s.queued[:0]
	return s.answered
}

func (u *Uniques) release(d *delta) {
	if dialect(u.backlog.dialect.Load()) == ownHash {
		// Items that had to be reduced to marks mean nothing to this server.
		for range d.marks() {
			u.backlog.dropped.Add(1)
		}
	}
	u.backlog.release(d)
}

// commands yields what takes d to Redis. Each is safe to repeat.
func (u *Uniques) commands(d *delta) iter.Seq[*redis.Cmd] {
	return func(yield func(*redis.Cmd) bool) {
		key, limit := u.prefix+d.key, min(u.redis.MaxElements(), maxUnpack)
		speaks := dialect(u.backlog.dialect.Load())
		// PFMERGE reads all registers, so PFADD is cheaper for a few.
		if speaks == sameString && d.len() > limit {
			if temp, ok := tempKeyBeside(key); ok {
				var r registers
				d.mergeInto(&r)
				yield(mergeScript.Cmd(2, key, temp, u.ttl, r.encode()))
				return
			}
		}
		args := append(make([]any, 0, 2+min(limit, d.len())), key, u.ttl)
		for item := range d.elements(speaks) {
			if args = append(args, item); len(args) == 2+limit {
				if !yield(addScript.Cmd(1, args...)) {
					return
				}
				args = args[:2]
			}
		}
		if len(args) > 2 {
			yield(addScript.Cmd(1, args...))
		}
	}
}

// elements yields what PFADD needs to apply d.
func (d *delta) elements(speaks dialect) iter.Seq[any] {
	return func(yield func(any) bool) {
		for item := range d.items {
			if !yield(item) {
				return
			}
		}
		standIns := make([]standIn, 0, d.used) // one allocation in place of two for each
		for m := range d.marks() {
			if standIns = append(standIns, m.standIn()); speaks == ownHash || !yield(&standIns[len(standIns)-1]) {
				return
			}
		}
	}
}

// tempKeyBeside returns a key in the same Cluster slot. No hash tag stands for a
// key that has a closing brace and no tag of its own.
func tempKeyBeside(key string) (string, bool) {
	_, afterBrace, _ := strings.Cut(key, "{")
	tag, _, closed := strings.Cut(afterBrace, "}")
	if !closed || tag == "" {
		tag = key
	}
	return tempPrefix + "{" + tag + "}", !strings.Contains(tag, "}")
}

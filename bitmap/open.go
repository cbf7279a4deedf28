package bitmap

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

// A new name is opened in two rounds, since no script can span shards: every
// head is announced, and only then does any begin an epoch. So once one shard
// has begun, a missing head is a lost one, even if its whole node was lost.

// presence is what Redis has of a shard; each part is empty if missing.
type presence struct {
	version, epoch string // from the head
	anchor         string
}

func (p presence) open() bool      { return p.epoch != "" }
func (p presence) begun() bool     { return p.epoch != "" || p.anchor != "" }
func (p presence) announced() bool { return p.version != "" && !p.begun() }

func (sh *shard) anchorKey() string { return sh.key + ":epoch" }

// step runs a step of lua/head.lua.
func (sh *shard) step(ctx context.Context, step string, args ...any) (presence, error) {
	cmd := headScript.Cmd(2, slices.Concat(sh.lead, []any{step}, args)...)
	if err := sh.wire.Do(ctx, &wire.Call{Cmds: []redis.Cmder{cmd}, Write: step != "look"}); err != nil {
		return presence{}, err
	}
	reply, err := cmd.StringSlice()
	if err != nil || len(reply) != 3 {
		return presence{}, fmt.Errorf("bitmap: unexpected reply %v", cmd.Val())
	}
	p := presence{reply[0], reply[1], reply[2]}
	if p.version != "" && p.version != layoutVersion {
		return p, fmt.Errorf("bitmap: %s has layout version %q, and this release reads version %s", sh.key, p.version, layoutVersion)
	}
	if p.version == "" {
		p.epoch = ""
	}
	if p.open() && *sh.knownEpoch.Load() == "" {
		sh.saw(p.epoch)
	}
	return p, nil
}

func (s *store) stepAll(ctx context.Context, step string) (all [shards]presence, err error) {
	err = s.eachShard(func(sh *shard) (err error) {
		all[sh.index], err = sh.step(ctx, step, newEpoch())
		return err
	})
	return all, err
}

// open finds out why the shard was not open, and returns nil if it is now. For
// a new name it opens every shard if create is set, or else returns errEmpty.
func (sh *shard) open(ctx context.Context, create bool) error {
	err := sh.tryOpen(ctx, create)
	if errors.Is(err, ErrOutcomeUnknown) {
		// Whatever became of that step, the caller's own write was not applied.
		return errors.Join(fmt.Errorf("%w: no answer while opening %s", ErrUnavailable, sh.key), ctx.Err())
	}
	return err
}

func (sh *shard) tryOpen(ctx context.Context, create bool) error {
	seen := sh.seen()
	all, err := sh.stepAll(ctx, "look")
	if err != nil {
		return err
	}
	if !seen && !slices.ContainsFunc(all[:], presence.begun) {
		if !create {
			return errEmpty
		}
		if _, err := sh.stepAll(ctx, "announce"); err != nil {
			return err
		}
	}
	// This second look comes after the one that saw another shard begun, and so
	// after this one was announced.
	step := "look"
	if create {
		step = "begin"
	}
	if all, err = sh.stepAll(ctx, step); err != nil {
		return err
	}
	switch p := all[sh.index]; {
	case p.open():
		return nil
	case p.announced():
		return errEmpty
	}
	return lostError(sh.key)
}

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

// mendHeads leaves every shard open, and returns the heads and anchors that it
// had to replace.
func (s *store) mendHeads(ctx context.Context) (lost []string, err error) {
	if err := s.shards[0].open(ctx, true); err != nil && !errors.Is(err, ErrLost) {
		return nil, err
	}
	all, err := s.stepAll(ctx, "look")
	if err != nil {
		return nil, err
	}
	abandoned := false
	for i, p := range all {
		sh := &s.shards[i]
		if p.anchor == "" || p.open() && p.anchor != p.epoch {
			lost = append(lost, sh.anchorKey())
		}
		if !p.begun() {
			if p, err = sh.findAnchor(ctx); err != nil {
				return nil, err
			}
		}
		switch {
		case p.open():
			_, err = sh.step(ctx, "accept")
		case p.anchor != "":
			lost = append(lost, sh.key)
			err = (&view{shard: sh, epoch: p.anchor}).salvage(ctx)
		default:
			// No key is left, or nothing says which epoch was the last.
			lost, abandoned = append(lost, sh.key), true
			_, err = sh.step(ctx, "abandon", newEpoch())
		}
		if err != nil {
			return nil, err
		}
	}
	if abandoned {
		err = s.sweep(ctx)
	}
	return lost, err
}

// findAnchor brings back the anchor of a shard that has lost it with its head,
// if the keys that are left are all of one epoch.
func (sh *shard) findAnchor(ctx context.Context) (presence, error) {
	epochs := map[string]bool{}
	var epoch string
	err := sh.wire.Scan(ctx, sh.key+":", 0, func(keys []string) error {
		for _, key := range keys {
			if before, _, ok := strings.Cut(key[len(sh.key)+1:], ":"); ok {
				epoch, epochs[before] = before, true
			}
		}
		return nil
	})
	if err != nil || len(epochs) != 1 {
		return presence{}, err
	}
	return sh.step(ctx, "anchor", epoch)
}

// salvage writes a lost head anew from the keys of its epoch, which nothing
// changes while the head is missing.
func (v *view) salvage(ctx context.Context) error {
	prefix := v.seriesKey("")
	last := map[series]int{} // the highest bucket or page
	err := v.wire.Scan(ctx, prefix, 0, func(keys []string) error {
		for _, key := range keys {
			colon := strings.LastIndexByte(key, ':')
			n, err := strconv.Atoi(key[colon+1:])
			if s := series(key[len(prefix):max(colon, len(prefix))]); err == nil && (s == "u" || s.valid()) {
				last[s] = max(last[s], n)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	buckets, users := last["u"]+1, 0
	delete(last, "u")
	err = v.readBuckets(ctx, 0, buckets, func(entries []entry) {
		for _, e := range entries {
			users = max(users, int(e.ordinal)+1)
		}
	}, func(_, _ string) {}) // mend sees to those
	if err != nil {
		return err
	}
	for s, page := range last {
		size := redis.NewIntCmd(ctx, "strlen", v.keys(s, page, page+1)[0])
		if err := v.wire.Read(ctx, size); err != nil {
			return err
		}
		extent := page*pageBytes + min(pageBytes, (int(size.Val())+stepBytes-1)/stepBytes*stepBytes)
		// No ordinal that a page has room for is handed out again.
		users = max(users, extent*8/s.width())
		state := newStamp() + formatColumns(extent) + strings.Repeat(unknownCount, s.width())
		if _, err := v.step(ctx, "salvage", v.epoch, string(s), state); err != nil {
			return err
		}
	}
	fields := []any{v.epoch, "epoch", v.epoch, "buckets", buckets, "erased", newStamp(),
		"size", fmt.Sprint(users, (buckets-1)*bucketBytes)}
	if horizon := v.latestHorizon(ctx); horizon > minDay {
		fields = append(fields, "horizon", int(horizon))
	}
	_, err = v.step(ctx, "salvage", fields...)
	return err
}

// latestHorizon asks the shards that can answer.
func (s *store) latestHorizon(ctx context.Context) Day {
	horizon := minDay
	for i := range s.shards {
		if h, err := (&view{shard: &s.shards[i]}).head(ctx, nil); err == nil {
			horizon = max(horizon, h.horizon)
		}
	}
	return horizon
}

// sweep deletes the keys of past epochs.
func (s *store) sweep(ctx context.Context) error {
	return s.wire.Scan(ctx, s.keyPrefix(), 0, func(keys []string) error {
		return s.eachShard(func(sh *shard) error {
			own := slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
				return !strings.HasPrefix(key, sh.key+":") || key == sh.anchorKey()
			})
			_, err := sh.run(ctx, sweepScript, command(own)...)
			return err
		})
	})
}

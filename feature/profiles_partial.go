package feature

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/tier"
	"github.com/hotset-cache/hotset/internal/wire"
)

// maxLoadsForWrite is how often a partial write loads its profile before it gives up.
const maxLoadsForWrite = 8

var (
	errNeverComplete = fmt.Errorf("%w: the loaded profile does not stay in Redis", ErrUnavailable)
	errNoFloat       = damaged(errors.New("not a finite decimal number"))
)

// SetFields stores the named fields of profile in one atomic step, and leaves
// the others alone. An optional field that is zero, or an entry that a map lacks, is removed.
//
// Without a loader it creates the profile if need be, and renews its TTL. With
// one it keeps the deadline, and first loads a profile that Redis lacks; if the
// origin has none, it writes nothing and returns ErrNotFound.
func (p *Profiles[K, V]) SetFields(ctx context.Context, key K, profile V, fields ...string) error {
	if err := p.checkFields(fields); err != nil {
		return err
	}
	e, err := p.hash.some(reflect.ValueOf(&profile).Elem(), fields)
	if err != nil {
		return tier.KeyError(p.tier.Key(key), err)
	}
	if e.size > tier.BigValue {
		p.tier.CountBig(p.tier.Key(key), e.size)
	}
	_, err = p.amend(ctx, key, hashEdit, func(script *wire.Script, redisKey string, ms int64, head ...any) *redis.Cmd {
		return p.hash.write(script, redisKey, &e, false, ms, head...)
	})
	return err
}

// Increment adds by to an integer field, of which a missing one counts as 0,
// and returns the sum. A sum that the field's type cannot hold gives
// ErrOverflow. Missing profiles and TTLs are treated as in SetFields.
func (p *Profiles[K, V]) Increment(ctx context.Context, key K, field string, by int64) (int64, error) {
	f, err := p.hash.lookup(field)
	if err == nil && f.most == 0 && !p.holdsText(f) {
		err = fieldError(field, fmt.Errorf("Increment needs an integer, not %s", f.typ))
	}
	if err != nil {
		return 0, fmt.Errorf("feature: %w", err)
	}
	s := stepWithin(by, f.least, f.most)
	if f.most == 0 {
		s = stepWithin(by, math.MinInt64, math.MaxInt64)
	}
	was, err := p.amend(ctx, key, hashStep, withArgs(field, s.by, s.low, s.high))
	if err != nil {
		return 0, err
	}
	sum, err := s.outcome(was, ErrOverflow)
	if err != nil {
		return 0, tier.KeyError(p.tier.Key(key), fieldError(field, err))
	}
	return sum, nil
}

// IncrementFloat is Increment for a floating-point field.
func (p *Profiles[K, V]) IncrementFloat(ctx context.Context, key K, field string, by float64) (float64, error) {
	f, err := p.hash.lookup(field)
	if err == nil && f.limit == 0 && !p.holdsText(f) {
		err = fieldError(field, fmt.Errorf("IncrementFloat needs a float, not %s", f.typ))
	}
	if err != nil {
		return 0, fmt.Errorf("feature: %w", err)
	}
	if math.IsNaN(by) || math.IsInf(by, 0) {
		return 0, fmt.Errorf("feature: IncrementFloat by %v, want a finite number", by)
	}
	limit := f.limit
	if limit == 0 {
		limit = math.MaxFloat64
	}
	text, err := p.amend(ctx, key, hashStepFloat, withArgs(field, by, floatText(limit)))
	if err != nil {
		return 0, err
	}
	sum, err := parseFloat(text, 64)
	switch {
	case err == nil:
		return sum, nil
	case text == "over":
		err = ErrOverflow
	default:
		err = errNoFloat
	}
	return 0, tier.KeyError(p.tier.Key(key), fieldError(field, err))
}

// holdsText reports whether f is an entry of a map of strings, which may hold any number.
func (p *Profiles[K, V]) holdsText(f *field) bool {
	return p.hash.isMap() && f.typ.Kind() == reflect.String
}

// An amendment builds the command for a partial's script, whose arguments are head, ms and its own.
type amendment func(script *wire.Script, redisKey string, ms int64, head ...any) *redis.Cmd

func withArgs(own ...any) amendment {
	return func(script *wire.Script, redisKey string, ms int64, head ...any) *redis.Cmd {
		args := append(make([]any, 0, 9), redisKey)
		return script.Cmd(1, append(append(append(args, head...), ms), own...)...)
	}
}

// amend changes some of key's fields once, and returns the script's answer if that is a string.
func (p *Profiles[K, V]) amend(ctx context.Context, key K, script partial, build amendment) (string, error) {
	redisKey := p.tier.Key(key)
	for loads := 0; ; loads++ {
		var cmd *redis.Cmd
		if p.hash.loads {
			// A renewed TTL would let the other fields drift from the origin for good.
			cmd = build(script.ifComplete, redisKey, keepTTL, p.hash.required, p.hash.knownIfNoneRequired())
		} else {
			cmd = build(script.always, redisKey, p.ttl(key))
		}
		if err := p.change(ctx, key, cmd); err != nil {
			return "", err
		}
		if cmd.Val() != nil {
			answer, _ := cmd.Val().(string)
			return answer, nil
		}
		if loads == maxLoadsForWrite {
			return "", tier.KeyError(redisKey, errNeverComplete)
		}
		if _, err := p.tier.Get(ctx, key); err != nil { // change has dropped L1's copy
			return "", err
		}
	}
}

func (s *schema) knownIfNoneRequired() string {
	if s.required != "" {
		return ""
	}
	return s.known
}

package bitmap

import (
	"context"
	"strings"

	"github.com/hotset-cache/hotset/internal/wire"
)

// Key is the type of a user's id: any string or integer type. An integer is the
// same id as its decimal text.
type Key = wire.Key

// records has the methods that Calendar and Flags share. They act on all that
// is stored under the Name, days and flags alike.
type records[K Key] struct{ store *store }

// Erase removes a user's id, days and flags for good. If the id comes again it
// is a new user's, and SignIn reports its days as first again.
func (r records[K]) Erase(ctx context.Context, user K) error {
	sh, t, err := locate(r.store, user)
	if err != nil {
		return err
	}
	return sh.call(ctx, eraseScript, string(t)).err
}

// put sets or clears a user's bit, and reports whether that changed it.
func (r records[K]) put(ctx context.Context, user K, s series, lane int, on bool) (bool, error) {
	sh, t, err := locate(r.store, user)
	if err != nil {
		return false, err
	}
	hows := "0010203040506070"
	if on {
		hows = "0111213141516171"
	}
	res := sh.one(ctx, on, func() result { return sh.puts.do(ctx, op{t, s, hows[2*lane:][:2]}) })
	return number(res.value) == 1, res.err
}

// peek returns a user's bytes in up to n series from s backwards. It stops
// early after a first byte below least or a later one below later, and returns
// none for an unknown user.
func (r records[K]) peek(ctx context.Context, user K, s series, n int, least, later byte) (bits string, horizon Day, err error) {
	sh, t, err := locate(r.store, user)
	if err != nil {
		return "", 0, err
	}
	res := sh.one(ctx, false, func() result { return sh.peeks.do(ctx, op{t, s, string([]byte{byte(n), least, later})}) })
	return text(res.value), res.horizon, res.err
}

// held is a user's bits in one series.
type held struct {
	series series
	bits   byte
}

// history returns a user's bits in every series with a prefix, where any are set.
func (r records[K]) history(ctx context.Context, user K, prefix string) (all []held, horizon Day, err error) {
	sh, t, err := locate(r.store, user)
	if err != nil {
		return nil, 0, err
	}
	res := sh.one(ctx, false, func() result { return sh.histories.do(ctx, op{tag: t, how: prefix}) })
	all = make([]held, 0, strings.Count(text(res.value), "\x00"))
	for item := range strings.SplitSeq(text(res.value), "\x00") {
		if last := len(item) - 1; last > 0 {
			all = append(all, held{series(item[:last]), item[last]})
		}
	}
	return all, res.horizon, res.err
}

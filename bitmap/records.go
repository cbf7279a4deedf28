package bitmap

import (
	"context"

	"github.com/hotset-cache/hotset/internal/wire"
)

// ID is the type of a user's id: any integer or string type. An integer is the
// same id as its decimal text.
type ID = wire.Key

// records has the methods that Calendar and Flags share. They act on all that
// is stored under the Name, days and flags alike.
type records[K ID] struct{ store *store }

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

// history returns a user's bits in every series with a prefix, where any are set.
func (r records[K]) history(ctx context.Context, user K, prefix string) (held map[series]byte, horizon Day, err error) {
	sh, t, err := locate(r.store, user)
	if err != nil {
		return nil, 0, err
	}
	res := sh.call(ctx, historyScript, string(t), prefix)
	held = make(map[series]byte, len(list(res.value)))
	for _, item := range list(res.value) {
		if s := text(item); s != "" {
			held[series(s[:len(s)-1])] = s[len(s)-1]
		}
	}
	return held, res.horizon, res.err
}

package wire_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotset-cache/hotset/internal/redistest"
	"github.com/hotset-cache/hotset/internal/wire"
)

var bg = context.Background()

func connect(t testing.TB, rdb redis.UniversalClient) *wire.Client {
	t.Helper()
	c, err := wire.New(rdb, wire.Options{})
	require.NoError(t, err)
	return c
}

func fetch(ctx context.Context, c *wire.Client, keys ...string) ([]wire.Value, error) {
	call := &wire.Call{Values: make([]wire.Value, len(keys))}
	for i, key := range keys {
		call.Values[i].Key = key
	}
	return call.Values, c.Do(ctx, call)
}

func TestValuesComeWithTheirTTLAloneOrMerged(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client()
	c := connect(t, rdb)
	rdb.Set(bg, "brief", "a", time.Minute)
	rdb.Set(bg, "lasting", "", 0)
	rdb.HSet(bg, "hash", "f", "v")
	keys := []string{"brief", "lasting", "absent", "hash"}

	merged, err := fetch(bg, c, keys...)
	require.ErrorContains(t, err, "WRONGTYPE")
	var alone []wire.Value
	for _, key := range keys {
		v, _ := fetch(bg, c, key)
		alone = append(alone, v...)
	}
	for _, got := range [][]wire.Value{merged, alone} {
		assert.Equal(t, "a", got[0].Data)
		assert.InDelta(t, 40, got[0].TTL.Seconds(), 20)
		assert.Equal(t, wire.Value{Key: "lasting", Found: true, TTL: wire.NoTTL}, got[1])
		assert.Equal(t, wire.Value{Key: "absent"}, got[2])
		assert.True(t, redis.HasErrorPrefix(got[3].Err, "WRONGTYPE"))
	}
}

// exercise has concurrent callers write and read back keys of their own.
func exercise(t *testing.T, c *wire.Client, rounds int) {
	t.Helper()
	var wg sync.WaitGroup
	for g := range 16 {
		wg.Go(func() {
			ctx := bg
			if g%2 == 0 {
				ctx = t.Context()
			}
			for i := range rounds {
				key := fmt.Sprint("k:", g, ":", i%7)
				n := add.Cmd(1, "n"+key, 1)
				if !assert.NoError(t, c.Write(ctx, redis.NewStatusCmd(ctx, "set", key, i), n)) {
					return
				}
				assert.Equal(t, int64(i/7+1), n.Val())
				got, err := fetch(ctx, c, key, "absent")
				assert.NoError(t, err)
				assert.Equal(t, strconv.Itoa(i), got[0].Data)
				assert.False(t, got[1].Found)
			}
		})
	}
	wg.Wait()
}

var add = wire.NewScript(`return redis.call('incrby', KEYS[1], ARGV[1])`)

func TestConcurrentCallersGetTheirOwnAnswers(t *testing.T) {
	t.Parallel()
	exercise(t, connect(t, redistest.Start(t).Client()), 100)
	_, mini := redistest.Mini(t)
	exercise(t, connect(t, mini), 10)
}

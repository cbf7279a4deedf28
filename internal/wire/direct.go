package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"
)

// Alone sends one command outside any pipeline: one that blocks, or that a
// proxy may hang up on. It is never repeated. Its errors are those of Do.
func (c *Client) Alone(ctx context.Context, write bool, cmd redis.Cmder) error {
	return alone(ctx, c.rdb, write, cmd)
}

func alone(ctx context.Context, to redis.UniversalClient, write bool, cmd redis.Cmder) error {
	return await(ctx, write, func() error {
		wrapped := &once{Cmder: cmd}
		err := to.Process(background, wrapped)
		if sent := wrapped.read && !dialFailed(err); !failed(err) {
			return nil
		} else if !sent || !answered(err) {
			err = unanswered(err, sent, write)
		} else {
			err = (&op{cmd: cmd}).refused(err, write)
		}
		cmd.SetErr(err)
		return err
	})
}

// await runs fn, but returns by the end of ctx, which go-redis does not.
func await(ctx context.Context, write bool, fn func() error) error {
	if err := ctx.Err(); err != nil {
		return unavailable(err)
	}
	result := make(chan error, 1)
	go func() { result <- fn() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return abandon(write, ctx.Err())
	}
}

// A Master is a server that takes writes.
type Master struct {
	client *Client
	server serverClient
	lane   *lane
}

// Masters lists the masters, after asking a Cluster afresh.
func (c *Client) Masters(ctx context.Context) ([]Master, error) {
	if c.cluster == nil {
		return []Master{{c, c.rdb.(serverClient), c.main}}, nil
	}
	var mu sync.Mutex
	var masters []Master
	err := await(ctx, false, func() error {
		err := c.cluster.ForEachMaster(ctx, func(_ context.Context, server *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			masters = append(masters, Master{c, server, c.laneTo(server)})
			return nil
		})
		if err == nil && len(masters) == 0 {
			err = errors.New("no master serves a slot")
		}
		if err != nil {
			return unavailable(err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return masters, nil
}

// Options returns how go-redis connects to the master. They must not be changed.
func (m Master) Options() *redis.Options { return m.server.Options() }

// Read is Client.Read for commands about the server itself.
func (m Master) Read(ctx context.Context, cmds ...redis.Cmder) error {
	return m.client.Do(ctx, &Call{Cmds: cmds, only: m.lane})
}

// globEscaper works on bytes, as Redis's patterns do.
var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// Scan gives fn the keys that start with prefix, which is plain text, from
// every master and at most MaxElements at a time. It has Redis examine about
// perSecond keys a second, or 50,000 if that is 0. A key may come twice, and
// one that moves to another master meanwhile may not come at all.
func (c *Client) Scan(ctx context.Context, prefix string, perSecond int, fn func(keys []string) error) error {
	masters, err := c.Masters(ctx)
	if err != nil {
		return err
	}
	if perSecond <= 0 {
		perSecond = 50_000
	}
	count := min(c.opts.MaxElements, perSecond)
	pace := rate.NewLimiter(rate.Limit(perSecond), count)
	pattern := globEscaper.Replace(prefix) + "*"
	for _, m := range masters {
		// fn stays a page behind: Kvrocks skips a key if the one at its cursor has been deleted.
		var behind []string
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			if err := Wait(ctx, pace, count); err != nil {
				return err
			}
			ready := behind
			if behind, cursor, err = m.scan(ctx, cursor, pattern, count); err != nil {
				return err
			}
			if cursor == 0 {
				ready = append(ready, behind...)
			}
			for chunk := range slices.Chunk(ready, c.opts.MaxElements) { // COUNT is only a hint
				if err := fn(chunk); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (m Master) scan(ctx context.Context, cursor uint64, pattern string, count int) ([]string, uint64, error) {
	var err error
	for range 2 { // once more tells a lost connection from a proxy's refusal
		cmd := redis.NewScanCmd(ctx, nil, "scan", cursor, "match", pattern, "count", count)
		if err = alone(ctx, m.server, false, cmd); err == nil {
			keys, next := cmd.Val()
			return keys, next, nil
		}
		if !connectionLost(err) {
			return nil, 0, err
		}
	}
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("hotset: the server hangs up on SCAN, as proxies such as twemproxy do: %w", err)
	}
	return nil, 0, err
}

// Wait is pace.WaitN, but its only error is ctx's.
func Wait(ctx context.Context, pace *rate.Limiter, n int) error {
	select {
	case <-time.After(pace.ReserveN(time.Now(), n).Delay()):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

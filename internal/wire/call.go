package wire

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// NoTTL is the TTL of a Value that does not expire.
const NoTTL time.Duration = -1

// A Value is a string key to fetch with its TTL. Off Cluster, the Values of
// concurrent callers merge into one MGET.
type Value struct {
	Key   string // set by the caller
	Data  string
	Found bool
	// TTL is what was left of a found key's life; count it from before the
	// call. It is 0 if the key vanished just after it was read.
	TTL time.Duration
	// Err is sorted as a command's is, and is never redis.Nil.
	Err error
}

// A Call is one caller's work. It is used once.
type Call struct {
	Cmds   []redis.Cmder
	Values []Value
	// Write says that Cmds must not be repeated, nor go to a replica.
	Write bool
	// Keep has the call sent even if its context ends while it is queued.
	Keep bool
	// Ended, if not nil, runs exactly once, when every result is in place:
	// before Do returns or, if the call was abandoned, later. It holds up other
	// callers, so it must be quick and must not wait for the Client.
	Ended func()

	client  *Client
	only    *lane // overrides routing by key
	done    chan struct{}
	state   atomic.Uint32
	fed     int          // ops handed to lanes so far
	pending atomic.Int32 // of those, the ones without a result
}

// A Call's state holds these bits. The first to be set decides who owns the
// commands: a lane, until the call ends, or the caller, for good.
const (
	claimed = 1 << iota // a lane has taken an op
	left                // the caller's context has ended
)

// window is how many pipelines' worth of one call are queued at a time, so
// that a huge call neither fills a queue nor keeps others waiting.
const window = 4

// Read sends commands that are safe to repeat. See Do.
func (c *Client) Read(ctx context.Context, cmds ...redis.Cmder) error {
	return c.Do(ctx, &Call{Cmds: cmds})
}

// Write sends commands that must be applied at most once. See Do.
func (c *Client) Write(ctx context.Context, cmds ...redis.Cmder) error {
	return c.Do(ctx, &Call{Cmds: cmds, Write: true})
}

// Do sends a call and returns by the end of ctx, with the first error of its
// commands and values other than redis.Nil. Each of those errors is one of:
//
//   - errs.ErrUnavailable: a read got no answer, or a write was certainly not applied;
//   - errs.ErrOutcomeUnknown: a write was sent but not answered;
//   - the server's refusal.
//
// If ctx ended, the error matches ctx.Err() too, and Abandoned says whether the
// call may be looked at. Commands are applied in order only as a rule: one may
// be overtaken after NOSCRIPT, after a redirect, or when a pipeline is full.
func (c *Client) Do(ctx context.Context, call *Call) error {
	if call.size() == 0 || ctx.Err() != nil && !call.Keep {
		return call.withdraw(ctx.Err())
	}
	call.client = c
	call.done = make(chan struct{})
	if ctx.Done() == nil {
		// A caller that cannot leave may as well do the sending, which saves
		// two switches of goroutine.
		call.feed(true)
		<-call.done
		return call.firstErr()
	}
	call.feed(false)
	select {
	case <-call.done:
		return call.firstErr()
	case <-ctx.Done():
		return call.leave(ctx.Err())
	}
}

func (call *Call) size() int { return len(call.Cmds) + len(call.Values) }

// feed queues the next window of ops.
func (call *Call) feed(mayWait bool) {
	n := min(call.size()-call.fed, window*call.client.opts.MaxCommands)
	ops := make([]op, 0, 4) // on the stack
	if n > cap(ops) {
		ops = make([]op, 0, n)
	}
	for i := call.fed; i < call.fed+n; i++ {
		if i < len(call.Cmds) {
			ops = append(ops, op{call: call, cmd: call.Cmds[i]})
		} else {
			ops = append(ops, op{call: call, value: &call.Values[i-len(call.Cmds)]})
		}
	}
	call.fed += n
	call.pending.Store(int32(n)) //nolint:gosec // a window is small
	call.client.dispatch(ops, mayWait)
}

// claim reports whether a lane may touch the call's commands and values.
func (call *Call) claim() bool {
	return call.state.Load()&claimed != 0 || call.state.CompareAndSwap(0, claimed) || call.state.Load()&claimed != 0
}

// unwanted reports whether what has not been sent yet should be dropped.
func (call *Call) unwanted() bool { return call.state.Load()&left != 0 }

func (call *Call) opEnded() {
	switch {
	case call.pending.Add(-1) > 0:
	case call.fed < call.size():
		go call.feed(true) // not called, or a run of refused windows would recurse
	default:
		if call.Ended != nil {
			call.Ended()
		}
		close(call.done)
	}
}

// leave ends the caller's wait.
func (call *Call) leave(cause error) error {
	select {
	case <-call.done:
		return call.firstErr()
	default:
	}
	if errors.Is(cause, context.DeadlineExceeded) {
		call.client.eachLane(func(l *lane) { l.strike(1, cause) })
	}
	if !call.Keep && call.state.Or(left)&claimed == 0 {
		return call.withdraw(cause)
	}
	return abandon(call.Write, cause)
}

// withdraw ends a call of which nothing was or will be sent.
func (call *Call) withdraw(cause error) error {
	err := unavailable(cause)
	for _, cmd := range call.Cmds {
		cmd.SetErr(err)
	}
	for i := range call.Values {
		call.Values[i].Err = err
	}
	if call.Ended != nil {
		call.Ended()
	}
	return call.firstErr()
}

func (call *Call) firstErr() error {
	for _, cmd := range call.Cmds {
		if err := cmd.Err(); failed(err) {
			return err
		}
	}
	for i := range call.Values {
		if err := call.Values[i].Err; err != nil {
			return err
		}
	}
	return nil
}

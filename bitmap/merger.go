package bitmap

import (
	"context"
	"fmt"
	"runtime"
	"sync"
)

// A merger joins the operations of concurrent callers into one run of a script,
// which costs Redis about half as much as a run each. It has no timer: a lone
// caller sends at once, and those who come meanwhile go together next.
type merger struct {
	shard  *shard
	script script

	mu   sync.Mutex
	busy bool   // a run is on its way
	next *batch // nil if nobody waits
}

// An op is the arguments of putScript, peekScript or historyScript.
type op struct {
	tag    tag
	series series
	how    string
}

type batch struct {
	// Guarded by the merger's mutex:
	ops     []op // one whose caller left before the batch was sent is zeroed
	waiting int
	patient bool               // one of the callers never leaves
	cancel  context.CancelFunc // set when the batch is sent

	done    chan struct{}
	results []result // by index in ops, once done
}

func (m *merger) do(ctx context.Context, o op) result {
	if err := ctx.Err(); err != nil {
		return result{err: fmt.Errorf("%w: %w", ErrUnavailable, err)}
	}
	m.mu.Lock()
	if !m.busy {
		m.busy = true
		m.mu.Unlock()
		r := m.shard.send(ctx, m.script, o.appendTo(nil))[0]
		if b, ctx := m.take(); b != nil {
			go m.drain(ctx, b)
		}
		return r
	}
	if m.next == nil {
		m.next = &batch{ops: make([]op, 0, 16), done: make(chan struct{})}
	}
	b, i := m.next, len(m.next.ops)
	b.ops = append(b.ops, o)
	b.waiting++
	b.patient = b.patient || ctx.Done() == nil
	m.mu.Unlock()

	select {
	case <-b.done:
		return b.results[i]
	case <-ctx.Done():
		return result{err: fmt.Errorf("%w: %w", m.leave(b, i), ctx.Err())}
	}
}

func (o op) appendTo(args []any) []any { return append(args, string(o.tag), string(o.series), o.how) }

// leave withdraws a caller, and says what became of its operation.
func (m *merger) leave(b *batch, i int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	b.waiting--
	if b.cancel == nil {
		b.ops[i] = op{}
		if b.waiting == 0 {
			m.next = nil
		}
		return ErrUnavailable
	}
	if b.waiting == 0 {
		b.cancel() // a link that hangs must not hold up the next batch
	}
	if m.script.writes {
		return ErrOutcomeUnknown
	}
	return ErrUnavailable
}

// take returns the waiting batch and its context, or ends the busy spell.
func (m *merger) take() (b *batch, ctx context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	b, m.next = m.next, nil
	if m.busy = b != nil; m.busy {
		// A context without an end lets wire send on this goroutine.
		if ctx, b.cancel = context.Background(), func() {}; !b.patient {
			ctx, b.cancel = context.WithCancel(ctx)
		}
	}
	return b, ctx
}

func (m *merger) drain(ctx context.Context, b *batch) {
	for ; b != nil; b, ctx = m.take() {
		args := make([]any, 0, len(b.ops)*m.script.arity)
		for _, o := range b.ops {
			if o.tag != "" {
				args = o.appendTo(args)
			}
		}
		sent := m.shard.send(ctx, m.script, args)
		b.results = sent
		if len(sent) < len(b.ops) {
			b.results = make([]result, len(b.ops))
			for i, o := range b.ops {
				if o.tag != "" {
					b.results[i], sent = sent[0], sent[1:]
				}
			}
		}
		b.cancel()
		close(b.done)
		if len(b.ops) > 1 {
			// Callers in a loop get into the next run, which makes runs a third longer.
			runtime.Gosched()
		}
	}
}

package wire

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxSenders = 8 // go-redis keeps 10 connections for pipelines
	// A round trip longer than this is spent on distance or on a stuck
	// connection, not on work, so what is queued gains nothing by waiting for it.
	farAway = 500 * time.Microsecond

	maxQueued        = 1 << 19 // ops: about a second of a server's work
	maxPipelineBytes = 1 << 20 // so that the client's write timeout suffices
)

var started = time.Now()

// now is monotonic, and never 0.
func now() time.Duration { return time.Since(started) | 1 }

// A lane is the queue of ops for one destination.
type lane struct {
	client *Client
	to     redis.UniversalClient
	routed bool // to is the cluster client, which picks nodes and follows redirects

	mu         sync.Mutex
	queue      []op // from head on
	head       int
	torn       bool // the queue starts with the rest of a call, which should not cost it a second round trip
	senders    int  // pipelines in flight
	flying     int  // ops in them
	lastSent   time.Duration
	writtenOff time.Duration // pipelines sent up to this time no longer count as in flight
	stuck      int           // written off, and not yet ended
	watching   bool          // a timer will call watch
	breaker    breaker
}

// add queues ops, and starts a sender if one is wanted. With mayWait, that
// sender is this goroutine, for one pipeline.
func (l *lane) add(ops []op, mayWait bool) {
	l.mu.Lock()
	if err := l.refusal(); err != nil {
		l.mu.Unlock()
		for i := range ops {
			ops[i].end(err)
		}
		return
	}
	l.queue = append(l.queue, ops...)
	b := l.hire()
	l.mu.Unlock()

	if b != nil && mayWait {
		b.send()
		b = l.next(b)
	}
	if b != nil {
		go l.drain(b)
	}
}

// refusal returns why nothing may be queued now, or nil.
func (l *lane) refusal() error {
	if l.breaker.err != nil {
		probe, err := l.breaker.refuse(now())
		if probe {
			go l.probe()
		}
		if err != nil {
			return err
		}
	}
	if l.queued() >= maxQueued {
		return errQueueFull
	}
	return nil
}

func (l *lane) queued() int { return len(l.queue) - l.head }

// hire returns the next pipeline if one more should be in flight, or nil.
func (l *lane) hire() *batch {
	if l.queued() == 0 || l.senders >= maxSenders {
		return nil
	}
	t := max(now(), l.lastSent+1) // so that it tells pipelines apart
	// Matching what is in flight splits a crowd of callers into two even
	// pipelines: Redis works on one while the other is read and refilled.
	if !l.torn && l.queued() < min(l.flying, l.client.opts.MaxCommands) && t-l.lastSent < farAway {
		return nil
	}
	l.senders++
	l.lastSent = t
	b := newBatch(l, t)
	waiting := l.queue[l.head:]
	n := b.take(waiting)
	l.torn = n < len(waiting) && waiting[n].call == waiting[n-1].call
	l.drop(n)
	b.taken = len(b.ops)
	l.flying += b.taken
	if b.taken > 0 {
		l.breaker.asked(t)
	}
	if !l.watching {
		l.watching = true
		time.AfterFunc(minSilence, l.watch)
	}
	if extra := l.hire(); extra != nil {
		go l.drain(extra)
	}
	return b
}

// drop removes the first n queued ops.
func (l *lane) drop(n int) {
	l.head += n
	if l.head < l.queued() {
		return
	}
	rest := copy(l.queue, l.queue[l.head:])
	clear(l.queue[rest:])
	l.queue, l.head = l.queue[:rest], 0
	if rest == 0 && cap(l.queue) > 4096 {
		l.queue = nil // a burst's memory goes back
	}
}

// next retires the sender of b, and hires it again if it is wanted.
func (l *lane) next(b *batch) *batch {
	taken, start := b.taken, b.start
	b.release()
	l.mu.Lock()
	defer l.mu.Unlock()
	if start > l.writtenOff {
		l.senders--
		l.flying -= taken
	} else {
		l.stuck--
	}
	return l.hire()
}

func (l *lane) drain(b *batch) {
	for ; b != nil; b = l.next(b) {
		b.send()
	}
}

// report tells the breaker how an exchange with the server went.
func (l *lane) report(err error) {
	if err == nil {
		l.mu.Lock()
		l.breaker.answered()
		l.mu.Unlock()
		return
	}
	if cluster := l.client.cluster; cluster != nil {
		cluster.ReloadState(background) // perhaps another node has taken over
	}
	l.mu.Lock()
	l.breaker.asked(now())
	l.mu.Unlock()
	if timedOut(err) {
		l.strike(maxStrikes, err)
	} else {
		l.strike(1, err)
	}
}

// strike counts signs that the server is away. If the breaker opens, all that
// is queued fails.
func (l *lane) strike(n int, cause error) {
	l.mu.Lock()
	err := l.breaker.strike(now(), n, cause)
	var ops []op
	if err != nil {
		ops, l.queue, l.head, l.torn = l.queue[l.head:], nil, 0, false
		// Stuck connections must not hold up new ones once the server is back.
		l.stuck += l.senders
		l.senders, l.flying, l.writtenOff = 0, 0, l.lastSent
	}
	l.mu.Unlock()
	for i := range ops {
		ops[i].end(err)
	}
}

// watch runs while pipelines are in flight. It opens the breaker on a silence
// that no deadline reports, and keeps it probing while they stay stuck. It
// counts its runs, not the time, so that a frozen process does not blame Redis.
func (l *lane) watch() {
	l.mu.Lock()
	if b := l.hire(); b != nil { // it queued behind a pipeline that got stuck, and nothing came after
		go l.drain(b)
	}
	inFlight := l.senders > 0
	stuck := l.stuck > 0 && l.breaker.open(now())
	if stuck {
		_ = l.refusal()
	}
	if l.watching = inFlight || stuck; l.watching {
		time.AfterFunc(minSilence, l.watch)
	}
	l.mu.Unlock()
	if inFlight {
		l.strike(1, errSilent)
	}
}

// probe asks whether the server is back, so that no caller has to wait to find out.
func (l *lane) probe() {
	if cluster := l.client.cluster; cluster != nil {
		cluster.ReloadState(background)
	}
	// Unlike PING, this passes through a proxy and goes to one node of a Cluster.
	cmd := redis.NewIntCmd(context.Background(), "pttl", Reserved+"probe")
	err := l.to.Process(background, &once{Cmder: cmd})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.breaker.probed(err == nil || answered(err))
}

func (l *lane) disused() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.senders == 0 && now()-l.lastSent > time.Minute
}

package wire

import (
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// A batch is one pipeline and the ops that it serves.
type batch struct {
	lane  *lane
	start time.Duration
	ops   []op
	taken int           // ops at first
	cmds  []redis.Cmder // each op's commands in turn, then each MGET with its PTTLs
	keys  []any         // of the merged values
	sent  bool          // false: certainly nothing reached the server
}

var batches = sync.Pool{New: func() any { return new(batch) }}

func newBatch(l *lane, start time.Duration) *batch {
	b := batches.Get().(*batch)
	b.lane, b.start = l, start
	return b
}

func (b *batch) release() {
	clear(b.ops)
	clear(b.cmds)
	clear(b.keys)
	*b = batch{ops: b.ops[:0], cmds: b.cmds[:0], keys: b.keys[:0]}
	batches.Put(b)
}

// merges reports whether MGET fetches the op. On Cluster it fails across slots.
func (b *batch) merges(o *op) bool {
	return o.value != nil && !o.unmerged && b.lane.client.cluster == nil
}

// take fills the batch from the front of queue, and returns how many ops that used.
func (b *batch) take(queue []op) int {
	limits := &b.lane.client.opts
	var cmds, merged, bytes int
	if b.needsAnchor() {
		cmds++
	}
	for i := range queue {
		o := &queue[i]
		cmds++
		if b.merges(o) {
			if merged%limits.MaxElements == 0 {
				cmds++
			}
			merged++
		} else if o.value != nil {
			cmds++
		}
		if len(b.ops) > 0 && (cmds > limits.MaxCommands || bytes > maxPipelineBytes) {
			return i
		}
		if o.call.claim() {
			b.ops = append(b.ops, *o)
			bytes += o.bytes()
		}
	}
	return len(queue)
}

// send makes the round trip, and ends or queues again every op.
func (b *batch) send() {
	b.ops = slices.DeleteFunc(b.ops, func(o op) bool {
		unwanted := o.call.unwanted()
		if unwanted {
			o.end(errCallerLeft)
		}
		return unwanted
	})
	c := b.lane.client
	switch {
	case len(b.ops) == 0:
	case b.lane.routed && !c.slotsLoaded.Load():
		b.loadSlots()
	default:
		b.build()
		b.exec()
		if again := b.deliver(); len(again) > 0 {
			c.dispatch(again, false)
		}
	}
}

// loadSlots makes the one look-up of a master that may wait on the network.
func (b *batch) loadSlots() {
	c := b.lane.client
	_, err := c.cluster.MasterForKey(background, b.ops[0].key())
	b.lane.report(err)
	if err != nil {
		err = unanswered(err, false, false)
		for i := range b.ops {
			b.ops[i].end(err)
		}
		return
	}
	c.slotsLoaded.Store(true)
	c.dispatch(b.ops, false)
}

// needsAnchor reports whether go-redis would send a pipeline of reads to replicas.
func (b *batch) needsAnchor() bool {
	c := b.lane.client
	return b.lane.routed && b.lane == c.main && c.cluster.Options().ReadOnly
}

func (b *batch) build() {
	if len(b.ops) == 1 {
		b.ops[0].unmerged = true // GET says more, and is quicker
	}
	for i := range b.ops {
		o := &b.ops[i]
		if o.cmd != nil {
			o.cmd.SetErr(nil)
			b.cmds = append(b.cmds, o.cmd)
			continue
		}
		var key any = o.value.Key
		if b.merges(o) {
			b.keys = append(b.keys, key)
		} else {
			b.cmds = append(b.cmds, redis.NewStringCmd(background, "get", key))
			b.cmds = append(b.cmds, redis.NewIntCmd(background, "pttl", key))
		}
	}
	for keys := range slices.Chunk(b.keys, b.lane.client.opts.MaxElements) {
		b.cmds = append(b.cmds, redis.NewSliceCmd(background, append([]any{"mget"}, keys...)...))
		for _, key := range keys {
			b.cmds = append(b.cmds, redis.NewIntCmd(background, "pttl", key))
		}
	}
	if b.needsAnchor() {
		// One command that may write keeps the whole pipeline on masters.
		b.cmds = append(b.cmds, redis.NewCmd(background, "eval", "return 0", 1, b.ops[0].key()))
	}
}

// once keeps go-redis from repeating a pipeline whose reply was lost.
type once struct {
	redis.Cmder
	read bool // go-redis cannot send a command without reading its arguments
}

func (o *once) NoRetry() bool { return true }

func (o *once) Args() []any {
	o.read = true
	return o.Cmder.Args()
}

func (b *batch) exec() {
	pipe, first := b.lane.to.Pipeline(), &once{Cmder: b.cmds[0]}
	if b.lane.routed {
		for _, cmd := range b.cmds { // each node's share is a pipeline of its own
			_ = pipe.Process(background, &once{Cmder: cmd})
		}
	} else {
		b.cmds[0] = first
		_ = pipe.BatchProcess(background, b.cmds...)
		b.cmds[0] = first.Cmder
	}
	_, err := pipe.Exec(background)
	b.sent = err == nil || b.lane.routed || first.read && !dialFailed(err)

	if err != nil && !slices.ContainsFunc(b.cmds, func(cmd redis.Cmder) bool { return cmd.Err() != nil }) {
		for _, cmd := range b.cmds { // a hook failed the pipeline as a whole
			cmd.SetErr(err)
		}
	}
	if b.sent && answered(err) {
		err = nil
	}
	b.lane.client.meter.record(len(b.cmds), now()-b.start, err)
	b.lane.report(err)
}

// deliver ends the ops that have their result, and returns those to send again.
func (b *batch) deliver() (again []op) {
	cmds := b.cmds
	conclude := func(o *op, err error) {
		if !failed(err) {
			o.call.opEnded()
		} else if b.settle(o, err) {
			again = append(again, *o)
		}
	}
	var merged []*op
	for i := range b.ops {
		switch o := &b.ops[i]; {
		case b.merges(o):
			if merged == nil {
				merged = make([]*op, 0, len(b.keys))
			}
			merged = append(merged, o)
		case o.cmd != nil:
			cmds = cmds[1:]
			conclude(o, o.cmd.Err())
		default:
			get, pttl := cmds[0].(*redis.StringCmd), cmds[1].(*redis.IntCmd)
			cmds = cmds[2:]
			err := get.Err()
			if err == nil {
				if err = pttl.Err(); err == nil {
					o.value.found(get.Val(), pttl.Val())
				}
			}
			conclude(o, err)
		}
	}
	for ops := range slices.Chunk(merged, b.lane.client.opts.MaxElements) {
		mget, pttls := cmds[0].(*redis.SliceCmd), cmds[1:1+len(ops)]
		cmds = cmds[1+len(ops):]
		for i, o := range ops {
			if told, err := o.value.fromMGET(mget, i, pttls[i].(*redis.IntCmd)); told {
				conclude(o, err)
			} else {
				o.unmerged = true
				again = append(again, *o)
			}
		}
	}
	return again
}

// PTTL's answers other than milliseconds.
const (
	pttlForever = -1
	pttlAbsent  = -2
)

// fromMGET fills v from the i-th reply, unless only a GET can tell what became of the key.
func (v *Value) fromMGET(mget *redis.SliceCmd, i int, pttl *redis.IntCmd) (told bool, err error) {
	if err := mget.Err(); err != nil {
		return !answered(err), err // a refusal may be about another caller's key
	}
	if err := pttl.Err(); err != nil {
		return true, err
	}
	if i >= len(mget.Val()) {
		return false, nil
	}
	data, found := mget.Val()[i].(string)
	if found {
		v.found(data, pttl.Val())
	}
	return found || pttl.Val() == pttlAbsent, nil // MGET calls a key of another type nil
}

func (v *Value) found(data string, pttl int64) {
	const longest = int64(1<<63-1) / int64(time.Millisecond)
	v.Data, v.Found = data, true
	v.TTL = time.Duration(min(max(pttl, 0), longest)) * time.Millisecond
	if pttl == pttlForever {
		v.TTL = NoTTL
	}
}

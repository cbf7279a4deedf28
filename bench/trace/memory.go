package trace

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// blockSize requests are stored together, so that a trace grows without
	// being copied.
	blockSize = 1 << 15
	// batchSize decoded requests fit in the CPU's first-level cache.
	batchSize = 256

	keyBits     = 30
	maxKeys     = 1 << keyBits
	maxRequests = math.MaxInt32
)

// Trace is a whole trace in memory. A request takes 4 bytes, and a few more
// for a size, a time and a TTL if the trace has them.
//
// Its keys are numbered from 0 in order of first appearance, its times are
// whole milliseconds, and a Get or a KeepTTL write that names no TTL has the one
// that its key was last given, which is what a fill after a miss would use.
type Trace struct {
	blocks []block
	// ttls are the distinct TTLs; requests refer to them by index.
	ttls     []time.Duration
	info     Info
	requests int
	reads    int
	distinct int
	bytes    int64
	duration time.Duration
}

type block struct {
	// words hold a request's operation above its key's number.
	words []uint32
	// For each request, a varint of its size, of the milliseconds since the one
	// before, and of twice its TTL's index plus 1 for KeepTTL. A column of zeros is
	// left out.
	sizes, steps, ttls []byte
}

// Load reads src to its end. A trace may have 2^31-1 requests and 2^30 keys.
func Load(src Source) (*Trace, error) { return LoadContext(context.Background(), src) }

// LoadContext is [Load], but gives up between batches of requests once ctx ends.
func LoadContext(ctx context.Context, src Source) (*Trace, error) {
	if g, ok := src.(*generator); ok && (g.Requests > maxRequests || g.mostKeys() > maxKeys) {
		return nil, fmt.Errorf("the workload has %d requests and up to %d keys, but a trace in memory holds %d and %d: %w",
			g.Requests, g.mostKeys(), maxRequests, maxKeys, ErrTooLarge)
	}
	b := builder{
		trace:    &Trace{ttls: []time.Duration{0}},
		numbers:  newNumbering(),
		ttlIndex: map[time.Duration]uint32{0: 0},
	}
	// Numbering keys takes about as long as parsing them, so one batch is added
	// while the next is read.
	var adding errgroup.Group
	batch, spare := make([]Request, blockSize), make([]Request, blockSize)
	for more := true; more; batch, spare = spare, batch {
		filled, err := fill(src, batch)
		if err := cmp.Or(adding.Wait(), ctx.Err(), err); err != nil {
			return nil, err
		}
		adding.Go(func() error { return b.add(filled) })
		more = len(filled) == blockSize
	}
	if err := adding.Wait(); err != nil {
		return nil, err
	}
	if b.trace.requests == 0 {
		return nil, errEmpty
	}
	b.trace.info = src.Info()
	return b.trace, nil
}

// LoadFile is [Open] and [Load] in one call.
func LoadFile(path string, opts Options) (*Trace, error) {
	r, err := Open(path, opts)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return Load(r)
}

// fill returns less than the whole batch only at the end of src.
func fill(src Source, batch []Request) (_ []Request, err error) {
	// Passing a request by value costs as much as parsing a short line.
	reader, inPlace := src.(*Reader)
	for i := range batch {
		if inPlace {
			err = reader.read(&batch[i])
		} else {
			batch[i], err = src.Next()
		}
		if err == nil {
			continue
		}
		if errors.Is(err, io.EOF) {
			return batch[:i], nil
		}
		return nil, err
	}
	return batch, nil
}

// builder holds what only loading needs.
type builder struct {
	trace    *Trace
	numbers  numbering
	ttlIndex map[time.Duration]uint32
	// By key number; grown only for keys that have a size or a TTL.
	largest, lastTTL []uint32
	scratch          block
}

func (b *builder) add(batch []Request) error {
	t := b.trace
	if t.requests > maxRequests-len(batch) || t.distinct > maxKeys-len(batch) {
		return fmt.Errorf("a trace in memory holds %d requests and %d keys; set Options.Limit: %w", maxRequests, maxKeys, ErrTooLarge)
	}
	words := make([]uint32, len(batch))
	b.numbers.number(batch, words)
	sizes, steps, ttls := b.scratch.sizes[:0], b.scratch.steps[:0], b.scratch.ttls[:0]
	for i := range batch {
		req := &batch[i]
		if req.Op > Expire || req.TTL < 0 {
			return fmt.Errorf("request %d has operation %d and TTL %v", t.requests+i+1, req.Op, req.TTL)
		}
		if req.Op == Get {
			t.reads++
		}
		step := max(req.Time-t.duration, 0).Milliseconds()
		t.duration += time.Duration(step) * time.Millisecond
		steps = binary.AppendUvarint(steps, uint64(step))
		sizes = binary.AppendUvarint(sizes, uint64(b.size(words[i], req)))
		ttl := 2 * uint64(b.ttl(words[i], req))
		if req.KeepTTL {
			ttl++
		}
		ttls = binary.AppendUvarint(ttls, ttl)
		words[i] |= uint32(req.Op) << keyBits
	}
	b.scratch = block{sizes: sizes, steps: steps, ttls: ttls}
	t.blocks = append(t.blocks, block{words, keep(sizes), keep(steps), keep(ttls)})
	t.requests, t.distinct = t.requests+len(batch), int(b.numbers.count)
	return nil
}

func (b *builder) size(key uint32, req *Request) uint32 {
	if req.Size > 0 {
		if largest := element(&b.largest, key); req.Size > *largest {
			b.trace.bytes += int64(req.Size - *largest)
			*largest = req.Size
		}
	}
	return req.Size
}

// ttl returns the index of the request's TTL.
func (b *builder) ttl(key uint32, req *Request) uint32 {
	if req.TTL == 0 && b.lastTTL == nil {
		return 0
	}
	last := element(&b.lastTTL, key)
	if req.Op == Delete || req.TTL == 0 && (req.Op == Get || req.KeepTTL) {
		return *last
	}
	index, ok := b.ttlIndex[req.TTL]
	if !ok {
		index = uint32(len(b.trace.ttls))
		b.ttlIndex[req.TTL] = index
		b.trace.ttls = append(b.trace.ttls, req.TTL)
	}
	*last = index
	return index
}

// element returns the address of (*s)[i], growing the slice to hold it.
func element(s *[]uint32, i uint32) *uint32 {
	if missing := int(i) + 1 - len(*s); missing > 0 {
		*s = append(*s, make([]uint32, missing)...)
	}
	return &(*s)[i]
}

func keep(column []byte) []byte {
	if bytes.Count(column, []byte{0}) == len(column) {
		return nil
	}
	return slices.Clone(column)
}

// Batches yields the requests in order, a few hundred at a time. A batch is
// valid until the next is yielded.
func (t *Trace) Batches() iter.Seq[[]Request] {
	return func(yield func([]Request) bool) {
		var now time.Duration
		buffer := make([]Request, batchSize)
		for _, b := range t.blocks {
			for words := range slices.Chunk(b.words, batchSize) {
				batch := buffer[:len(words)]
				for i, word := range words {
					batch[i] = Request{Key: uint64(word % maxKeys), Op: Op(word >> keyBits), Time: now}
				}
				t.decode(&b, batch)
				now = batch[len(batch)-1].Time
				if !yield(batch) {
					return
				}
			}
		}
	}
}

// decode fills batch from the front of b's columns and consumes what it read.
func (t *Trace) decode(b *block, batch []Request) {
	if b.sizes != nil {
		for i := range batch {
			batch[i].Size = uint32(take(&b.sizes))
		}
	}
	if b.steps != nil {
		now := batch[0].Time
		for i := range batch {
			now += time.Duration(take(&b.steps)) * time.Millisecond
			batch[i].Time = now
		}
	}
	if b.ttls != nil {
		for i := range batch {
			ttl := take(&b.ttls)
			batch[i].TTL, batch[i].KeepTTL = t.ttls[ttl/2], ttl%2 == 1
		}
	}
}

func take(column *[]byte) uint64 {
	value, n := binary.Uvarint(*column)
	*column = (*column)[n:]
	return value
}

// Len returns the number of requests of all kinds.
func (t *Trace) Len() int { return t.requests }

// Reads returns the number of Gets.
func (t *Trace) Reads() int { return t.reads }

// Distinct returns the number of different keys.
func (t *Trace) Distinct() int { return t.distinct }

// Bytes returns the working set: the sum of each key's largest size.
func (t *Trace) Bytes() int64 { return t.bytes }

// Duration returns the time of the last request.
func (t *Trace) Duration() time.Duration { return t.duration }

// HasTTLs reports whether any request has a TTL.
func (t *Trace) HasTTLs() bool { return len(t.ttls) > 1 }

// Info returns the final Info of the trace's source.
func (t *Trace) Info() Info { return t.info }

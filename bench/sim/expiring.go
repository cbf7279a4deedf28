package sim

import (
	"container/heap"
	"time"
)

// expiring gives a model TTLs. An entry leaves the moment that it expires.
type expiring struct {
	model
	at  *cursor
	due deadlines
}

func newExpiring(m model, keys int, ttls bool, at *cursor) *expiring {
	e := &expiring{model: m, at: at}
	if ttls {
		e.due.place = make([]uint32, keys)
	}
	return e
}

func (e *expiring) get(key uint32) bool {
	e.sweep()
	return e.model.get(key)
}

func (e *expiring) set(key, cost uint32, ttl time.Duration) error {
	e.sweep()
	e.put(key, cost)
	e.schedule(key, ttl)
	return nil
}

func (e *expiring) expire(key uint32, ttl time.Duration) {
	if e.sweep(); e.has(key) {
		e.schedule(key, ttl)
	}
}

func (e *expiring) left(key uint32) (time.Duration, bool) {
	if e.sweep(); !e.has(key) {
		return 0, false
	}
	if d := &e.due; d.place != nil && d.place[key] > 0 {
		return d.heap[d.place[key]-1].when - e.at.now, true
	}
	return 0, true
}

func (e *expiring) sweep() {
	for len(e.due.heap) > 0 && e.due.heap[0].when <= e.at.now {
		// An evicted key keeps its deadline, which must not end its ghost.
		if key := e.due.heap[0].key; e.has(key) {
			e.remove(key)
		}
		heap.Pop(&e.due)
	}
}

func (e *expiring) schedule(key uint32, ttl time.Duration) {
	d := &e.due
	if d.place == nil {
		return
	}
	if place := d.place[key]; place > 0 {
		heap.Remove(d, int(place-1))
	}
	if ttl > 0 {
		d.heap = append(d.heap, deadline{e.at.now + ttl, key})
		d.place[key] = uint32(len(d.heap))
		heap.Fix(d, len(d.heap)-1)
	}
}

type deadline struct {
	when time.Duration
	key  uint32
}

// deadlines is a heap with at most one deadline per key.
type deadlines struct {
	heap []deadline
	// place is each key's index in heap, plus 1.
	place []uint32
}

func (d *deadlines) Len() int           { return len(d.heap) }
func (d *deadlines) Less(i, j int) bool { return d.heap[i].when < d.heap[j].when }

func (d *deadlines) Swap(i, j int) {
	a, b := d.heap[i].key, d.heap[j].key
	d.heap[i], d.heap[j] = d.heap[j], d.heap[i]
	d.place[a], d.place[b] = d.place[b], d.place[a]
}

// Push and Pop carry no value, which would be allocated: schedule appends for itself.
func (d *deadlines) Push(any) {}

func (d *deadlines) Pop() any {
	last := len(d.heap) - 1
	d.place[d.heap[last].key], d.heap = 0, d.heap[:last]
	return nil
}

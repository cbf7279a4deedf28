package sim

import (
	"time"

	"github.com/hotset-cache/hotset/bench/trace"
)

// A write counts as a read's fill if it follows within this time, or within this
// many requests in a trace without times.
const (
	fillTime     = time.Second
	fillRequests = 100
)

// filledReads returns the positions of the reads that a write of their key follows
// at once, or nil for a trace of reads alone.
//
// A trace taken at a server shows a miss as a read and then the client's write. If
// the miss stored the key too, that write would be a second use, and no policy could
// tell the keys that are read once from the others.
func filledReads(tr *trace.Trace) positions {
	if tr.Reads() == tr.Len() {
		return nil
	}
	filled, timed := newPositions(tr.Len()), tr.Info().Times
	// Each key's last request, if that was a read: its position plus 1, and its time in
	// milliseconds, which may wrap.
	reads := make([]struct{ position, millis uint32 }, tr.Distinct())
	var position uint32
	for batch := range tr.Batches() {
		for i := range batch {
			req := &batch[i]
			read, millis := &reads[req.Key], uint32(req.Time.Milliseconds())
			position++
			soon := position-read.position <= fillRequests
			if timed {
				soon = millis-read.millis <= uint32(fillTime.Milliseconds())
			}
			if req.Op == trace.Set && read.position > 0 && soon {
				filled.add(int(read.position - 1))
			}
			if read.position = 0; req.Op == trace.Get {
				read.position, read.millis = position, millis
			}
		}
	}
	return filled
}

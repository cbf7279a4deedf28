package trace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"time"
)

// A recording is a header and then frames, the last of them marked. All numbers
// are little-endian, and docs/formats.md gives the layout. Each checksum covers
// the whole file before it, other checksums aside, so that a missing frame shows.
const (
	recordingMagic   = "\x89hotset\n"
	recordingVersion = 1
	headerSize       = len(recordingMagic) + 4 + 4 + 8 // version, sample, start
	frameSize        = 2 + 2 + 8 + 8 + 8               // keys, flags, time, seen, dropped
	maxFrameKeys     = 4096
	lastFrame        = 1
	maxSample        = 1 << 20
)

// frame is a run of requests that share a time. Its counts run from the start
// of the recording.
type frame struct {
	keys          []uint64
	last          bool
	elapsed       time.Duration
	seen, dropped uint64
}

// encoder builds a recording's bytes.
type encoder struct {
	out []byte
	sum uint32
}

func (e *encoder) header(sample int, start time.Time) {
	le := binary.LittleEndian
	e.out = append(e.out, recordingMagic...)
	e.out = le.AppendUint32(e.out, recordingVersion)
	e.out = le.AppendUint32(e.out, uint32(sample))
	e.out = le.AppendUint64(e.out, uint64(start.UnixMicro()))
	e.sum = crc32.ChecksumIEEE(e.out)
}

func (e *encoder) frame(f frame) {
	le, begin := binary.LittleEndian, len(e.out)
	var flags uint16
	if f.last {
		flags = lastFrame
	}
	e.out = le.AppendUint16(e.out, uint16(len(f.keys)))
	e.out = le.AppendUint16(e.out, flags)
	e.out = le.AppendUint64(e.out, uint64(f.elapsed.Microseconds()))
	e.out = le.AppendUint64(e.out, f.seen)
	e.out = le.AppendUint64(e.out, f.dropped)
	for _, key := range f.keys {
		e.out = le.AppendUint64(e.out, key)
	}
	e.sum = crc32.Update(e.sum, crc32.IEEETable, e.out[begin:])
	e.out = le.AppendUint32(e.out, e.sum)
}

// playback reads a recording.
type playback struct {
	records *records
	sum     uint32
	sample  int
	clock   timeline
	// frame is the latest one; its keys that are still to come are in keys.
	frame frame
	keys  []byte
	// framed counts the keys of the frames so far, and played those returned.
	framed, played uint64
}

func newPlayback(r *records) (*playback, error) {
	p := &playback{records: r}
	b, err := r.next(headerSize)
	if err != nil {
		return p, err
	}
	p.sum = crc32.ChecksumIEEE(b)
	version, sample := binary.LittleEndian.Uint32(b[8:]), binary.LittleEndian.Uint32(b[12:])
	if version != recordingVersion {
		return p, r.errorf("the recording has version %d, and this release reads version %d", version, recordingVersion)
	}
	if sample < 1 || sample > maxSample {
		return p, r.errorf("the recording is damaged: it claims one key in %d", sample)
	}
	p.sample = int(sample)
	return p, nil
}

func (p *playback) next(req *Request) error {
	for len(p.keys) == 0 {
		if p.frame.last {
			if _, err := p.records.next(1); err != nil {
				return err
			}
			return p.records.errorf("data follows the end of the recording; recordings hash keys differently and cannot be joined")
		}
		err := p.readFrame()
		if errors.Is(err, io.EOF) {
			err = p.records.errorf("the recording was not closed: %w", io.ErrUnexpectedEOF)
		}
		if err != nil {
			return err
		}
	}
	key := binary.LittleEndian.Uint64(p.keys)
	p.keys = p.keys[8:]
	p.played++
	req.Key, req.Time = key, p.frame.elapsed
	return nil
}

func (p *playback) readFrame() error {
	le := binary.LittleEndian
	b, err := p.records.next(frameSize)
	if err != nil {
		return err
	}
	begin, count, micros := p.records.offset, le.Uint16(b), le.Uint64(b[4:])
	p.frame = frame{last: le.Uint16(b[2:])&lastFrame != 0, seen: le.Uint64(b[12:]), dropped: le.Uint64(b[20:])}
	p.sum = crc32.Update(p.sum, crc32.IEEETable, b)
	if count > maxFrameKeys {
		return p.records.errorf("the recording is damaged: a frame claims %d keys", count)
	}
	size := 8 * int(count)
	if b, err = p.records.next(size + 4); err != nil {
		return err
	}
	p.records.offset = begin
	if p.sum = crc32.Update(p.sum, crc32.IEEETable, b[:size]); p.sum != le.Uint32(b[size:]) {
		return p.records.errorf("the recording is damaged: a frame fails its checksum")
	}
	if count == 0 {
		return nil
	}
	if p.frame.elapsed, err = p.clock.at(float64(micros) / 1e6); err != nil {
		return p.records.errorf("%w", err)
	}
	p.keys = b[:size]
	p.framed += uint64(count)
	return nil
}

func (p *playback) finish(info *Info) {
	sampled := float64(p.framed) + float64(p.frame.dropped)
	if p.sample > 1 {
		info.Sample, info.Layout = p.sample, fmt.Sprintf("one key in %d", p.sample)
		info.Population = int64(min(math.Round(float64(p.frame.seen)*float64(p.played)/max(sampled, 1)), 1<<62))
	}
	if p.frame.dropped > 0 {
		info.Notes = []string{fmt.Sprintf("the recorder dropped %d requests (%.1f%%), so hit ratios come out too low",
			p.frame.dropped, 100*float64(p.frame.dropped)/sampled)}
	}
}

package bitmap

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
)

// Export writes a backup of everything under the Name: ids, days and flags. It
// may run beside writers, and has at least what was recorded before it began. If
// it fails, what it wrote is not a backup, and Import refuses it.
func (r records[K]) Export(ctx context.Context, w io.Writer) error {
	enc := newEncoder(w)
	for i := range r.store.shards {
		var all dump
		err := r.store.shards[i].withView(func(v *view) (err error) {
			all, err = v.dump(ctx)
			return err
		})
		if err != nil {
			return err
		}
		for users := range slices.Chunk(all.users, blockRows) {
			if err := enc.sheet(ctx, all.sheet(users)); err != nil {
				return err
			}
		}
	}
	return enc.block(ctx, nil)
}

// A dump is all that a shard holds.
type dump struct {
	users   []entry
	series  map[series][]byte
	horizon Day
}

func (v *view) dump(ctx context.Context) (dump, error) {
	tags, err := v.tags(ctx)
	if err != nil {
		return dump{}, err
	}
	h, err := v.wholeHead(ctx)
	if err != nil {
		return dump{}, err
	}
	d := dump{users: make([]entry, 0, len(tags)), series: map[series][]byte{}, horizon: h.horizon}
	for ordinal, t := range tags {
		if t != "" {
			d.users = append(d.users, entry{t, uint32(ordinal)})
		}
	}
	for s, st := range h.states {
		c, err := v.fetch(ctx, s, st)
		if err != nil {
			return dump{}, err
		}
		d.series[s] = c.data
	}
	return d, nil
}

func (d dump) sheet(users []entry) sheet {
	out := sheet{ids: make([]string, len(users)), columns: map[series][]byte{}}
	for i, u := range users {
		out.ids[i] = u.tag.id()
	}
	for s, data := range d.series {
		kept := byte(0xFF)
		if span, ok := s.span(); ok && firstDay(span) < d.horizon {
			kept >>= d.horizon - firstDay(span)
		}
		column, used := make([]byte, len(users)), byte(0)
		for i, u := range users {
			column[i] = s.bitsOf(data, u.ordinal) & kept
			used |= column[i]
		}
		if used != 0 {
			out.columns[s] = column
		}
	}
	return out
}

// maxUnseekable bounds a backup that Import has to hold in memory.
const maxUnseekable = 1 << 30

// Import adds the contents of a backup, of any Name, to the records. It does
// what Repair does first, so it also restores records that Redis has lost. For
// the backup's state and no more, Clear first.
//
// The whole backup is checked before anything changes, and a damaged one gives
// [ErrDamaged]. That takes two passes over a reader that can seek, such as a
// file; any other is held in memory, up to 1 GiB. After another error part of
// the backup may be in; it is safe to repeat.
func (r records[K]) Import(ctx context.Context, backup io.Reader) error {
	again, err := checkBackup(ctx, backup)
	if err != nil {
		return err
	}
	if _, err := r.Repair(ctx); err != nil {
		return err
	}
	l := loader[string]{store: r.store}
	if err := decode(again, func(s sheet) error { return addSheet(ctx, &l, s) }); err != nil {
		return err
	}
	return l.flush(ctx)
}

// checkBackup reads a backup through, and returns a reader at its start.
func checkBackup(ctx context.Context, backup io.Reader) (io.Reader, error) {
	check := func(sheet) error { return ctx.Err() }
	if file, ok := backup.(io.Seeker); ok {
		if start, err := file.Seek(0, io.SeekCurrent); err == nil { // a pipe is a file too
			if err := decode(backup, check); err != nil {
				return nil, err
			}
			_, err := file.Seek(start, io.SeekStart)
			return backup, err
		}
	}
	var held bytes.Buffer
	limited := &io.LimitedReader{R: backup, N: maxUnseekable}
	err := decode(io.TeeReader(limited, &held), check)
	if limited.N == 0 {
		return nil, fmt.Errorf("%w: a backup of 1 GiB or more must come from a reader that can seek", ErrTooLarge)
	}
	return &held, err
}

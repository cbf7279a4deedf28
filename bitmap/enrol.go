package bitmap

import (
	"context"
	"fmt"
	"math/bits"
	"slices"
)

// enrol gives the rows, whose tags are distinct, their ordinals in a dictionary
// of some users.
func (v *view) enrol(ctx context.Context, rows []row, users int) error {
	// Reading the dictionary takes under an eighth of the time for an entry that
	// a script takes to find one.
	const worthReading = 8
	const unknown = maxExtent
	for i := range rows {
		rows[i].ordinal = unknown
	}
	if users > 0 && users <= worthReading*len(rows) {
		if err := v.lookUp(ctx, rows); err != nil {
			return err
		}
	}
	// With the bits of the hash reversed, the users of a bucket sort together
	// whatever the number of buckets. The low half is the row.
	var order []uint64
	bytes := 0
	for i, r := range rows {
		if r.ordinal == unknown {
			order = append(order, uint64(bits.Reverse32(r.tag.hash()))<<32|uint64(i))
			bytes += len(r.tag) + ordinalLen
		}
	}
	slices.Sort(order)
	// Buckets are split first, or that order would fill a few to many times their size.
	for enough := bytes == 0; !enough; {
		reply, err := v.run(ctx, roomScript, bytes)
		if err != nil {
			return err
		}
		enough = number(reply[0].value) == 1
	}
	// One script at a time, so that Redis serves others between them.
	for some := range slices.Chunk(order, v.wire.MaxElements()) {
		var tags []byte
		for _, o := range some {
			tags = append(tags, rows[uint32(o)].tag...)
		}
		reply, err := v.run(ctx, enrolScript, tags)
		if err != nil {
			return err
		}
		ordinals := list(reply[0].value)
		if len(ordinals) != len(some) {
			return fmt.Errorf("bitmap: %d ordinals for %d users", len(ordinals), len(some))
		}
		for i, o := range some {
			rows[uint32(o)].ordinal = uint32(number(ordinals[i]))
		}
	}
	return nil
}

// lookUp reads the dictionary, and gives the rows that it finds their ordinals.
func (v *view) lookUp(ctx context.Context, rows []row) error {
	byTag := make(map[tag]*row, len(rows))
	for i := range rows {
		byTag[rows[i].tag] = &rows[i]
	}
	return v.walk(ctx, func(entries []entry) {
		for _, e := range entries {
			if r := byTag[e.tag]; r != nil {
				r.ordinal = e.ordinal
			}
		}
	}, func(_, _ string) {}) // a script reports a lost bucket that matters
}

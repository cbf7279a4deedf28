package bitmap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hotset-cache/hotset/internal/wire"
)

// A sheet is a table of bits on their way in or out: a row for each user, and a
// column for each series with a byte per row. A column may end early.
type sheet struct {
	ids     []string
	columns map[series][]byte
}

// A loader gathers bits into sheets of bounded size and stores them.
type loader[K ID] struct {
	store *store
	sheet sheet
	rows  map[K]int
	cells int
	added uint

	// The last user and column, which the next bit mostly shares.
	user   K
	row    int
	series series
	column []byte
}

const (
	loaderRows  = 1 << 18
	loaderCells = 32 << 20
)

func (l *loader[K]) add(ctx context.Context, user K, s series, bits byte) error {
	if l.added++; l.added%1024 == 0 && ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
	}
	if l.rows == nil {
		l.rows, l.sheet.columns = map[K]int{}, map[series][]byte{}
	}
	if user != l.user || len(l.rows) == 0 {
		row, ok := l.rows[user]
		if !ok {
			row = len(l.rows)
			l.rows[user], l.sheet.ids = row, append(l.sheet.ids, wire.FormatKey("", user))
		}
		l.user, l.row = user, row
	}
	if s != l.series {
		l.series, l.column = s, l.sheet.columns[s]
	}
	if l.row >= len(l.column) {
		more := 2*l.row + 1 - len(l.column)
		l.column = append(l.column, make([]byte, more)...)
		l.sheet.columns[s] = l.column
		l.cells += more
	}
	l.column[l.row] |= bits
	if len(l.rows) > loaderRows || l.cells > loaderCells || len(l.sheet.columns) > maxFields {
		return l.flush(ctx)
	}
	return nil
}

func (l *loader[K]) flush(ctx context.Context) error {
	full := l.sheet
	*l = loader[K]{store: l.store}
	return l.store.load(ctx, full)
}

// A row is a user of a sheet.
type row struct {
	entry
	index int
}

// load adds the bits of a sheet to the records.
func (s *store) load(ctx context.Context, from sheet) error {
	var rows [shards][]row
	for i, id := range from.ids {
		shard, t, err := tagOf(id)
		if err != nil {
			return err
		}
		rows[shard] = append(rows[shard], row{entry{tag: t}, i})
	}
	return s.eachShard(func(sh *shard) error { return sh.load(ctx, rows[sh.index], from.columns) })
}

func (sh *shard) load(ctx context.Context, rows []row, columns map[series][]byte) error {
	if len(rows) == 0 {
		return nil
	}
	err := sh.tryLoad(ctx, rows, columns)
	if !errors.Is(err, errStale) {
		return err
	}
	// A user was erased meanwhile. Halves take less time, so they get through
	// however often that happens.
	if err := sh.load(ctx, rows[:len(rows)/2], columns); err != nil {
		return err
	}
	return sh.load(ctx, rows[len(rows)/2:], columns)
}

func (sh *shard) tryLoad(ctx context.Context, rows []row, columns map[series][]byte) error {
	v := &view{shard: sh}
	h, err := v.head(ctx, nil)
	if err != nil {
		return err
	}
	if v.epoch == "" {
		return cmp.Or(sh.open(ctx, true), errStale)
	}
	if err := v.enrol(ctx, rows, h.users); err != nil {
		return err
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.ordinal, b.ordinal) })

	p := patcher{shard: sh, guard: guard{"erased", h.erased, rows[len(rows)-1].entry}}
	for s, column := range columns {
		for _, r := range rows {
			if r.index < len(column) && column[r.index] != 0 {
				p.add(s, r.ordinal, column[r.index])
			}
		}
		if len(p.patches) >= patchesPerTrip {
			if err := p.flush(ctx); err != nil {
				return err
			}
		}
	}
	return p.flush(ctx)
}

// enrol gives the rows their ordinals in a dictionary of some users.
func (v *view) enrol(ctx context.Context, rows []row, users int) error {
	const (
		unknown = maxExtent
		// Reading the dictionary takes under an eighth of the time for an entry
		// that a script takes to find one.
		worthReading = 8
		// Few scripts at a time, so that Redis serves others between them.
		tagsPerTrip = 384
	)
	for i := range rows {
		rows[i].ordinal = unknown
	}
	if users > 0 && users <= worthReading*len(rows) {
		byTag := make(map[tag]*row, len(rows))
		for i := range rows {
			byTag[rows[i].tag] = &rows[i]
		}
		err := v.walk(ctx, func(entries []entry) {
			for _, e := range entries {
				if r := byTag[e.tag]; r != nil {
					r.ordinal = e.ordinal
				}
			}
		}, func(_, _ string) {}) // the script reports a lost bucket that matters
		if err != nil {
			return err
		}
	}
	var rest []*row
	for i := range rows {
		if rows[i].ordinal == unknown {
			rest = append(rest, &rows[i])
		}
	}
	for some := range slices.Chunk(rest, tagsPerTrip) {
		tags := make([]any, len(some))
		for i, r := range some {
			tags[i] = string(r.tag)
		}
		ordinals, err := v.run(ctx, enrolScript, tags...)
		if err != nil {
			return err
		}
		for i, r := range some {
			r.ordinal = uint32(number(ordinals[i].value))
		}
	}
	return nil
}

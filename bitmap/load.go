package bitmap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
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
type loader[K Key] struct {
	store *store
	sheet sheet
	rows  map[K]int
	bytes int // of the sheet
	added uint

	// The last user and column, which the next bit mostly shares.
	user   K
	row    int
	series series
	column []byte
}

const (
	loaderRows  = 1 << 18
	loaderBytes = 32 << 20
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
			id := wire.FormatKey("", user)
			if err := checkID(id); err != nil {
				return err
			}
			row = len(l.rows)
			l.rows[user], l.sheet.ids = row, append(l.sheet.ids, id)
			l.bytes += len(id)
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
		l.bytes += more
	}
	l.column[l.row] |= bits
	if len(l.rows) > loaderRows || l.bytes > loaderBytes || len(l.sheet.columns) > maxFields {
		return l.flush(ctx)
	}
	return nil
}

func addSheet(ctx context.Context, l *loader[string], s sheet) error {
	names := slices.Collect(maps.Keys(s.columns))
	columns := make([][]byte, len(names))
	for i, name := range names {
		columns[i] = s.columns[name]
	}
	for row, id := range s.ids {
		for i, column := range columns {
			if column[row] == 0 {
				continue
			}
			if err := l.add(ctx, id, names[i], column[row]); err != nil {
				return err
			}
		}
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

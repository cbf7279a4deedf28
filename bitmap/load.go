package bitmap

import (
	"cmp"
	"context"
	"errors"
	"math/bits"
	"slices"
	"strconv"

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

	// The last user and column, which the next bit mostly shares.
	user   K
	row    int
	series series
	column []byte
}

const (
	loaderRows  = 1 << 15
	loaderCells = 16 << 20
)

func (l *loader[K]) add(ctx context.Context, user K, s series, bits byte) error {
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
	if len(l.rows) > loaderRows || l.cells > loaderCells {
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
	tags := make([]any, len(rows))
	for i, r := range rows {
		tags[i] = string(r.tag)
	}
	// Few scripts at a time, so that Redis serves others between them.
	const tagsPerTrip = 384
	for at := 0; at < len(tags); at += tagsPerTrip {
		ordinals, err := sh.run(ctx, enrolScript, tags[at:min(at+tagsPerTrip, len(tags))]...)
		if err != nil {
			return err
		}
		for i, r := range ordinals {
			rows[at+i].ordinal = uint32(number(r.value))
		}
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

// A patcher changes many users' bits a stretch of bytes at a time, by
// compare-and-swap, since Lua would be slow to go through them one by one.
type patcher struct {
	shard   *shard
	guard   guard
	clear   bool // clear the bits, rather than set them
	patches []patch
}

// A guard proves that ordinals read earlier still belong to the same users.
type guard struct {
	field, value string // of the head
	// newest, if set, must still be in the dictionary. A failover loses the
	// latest writes first, so then all earlier entries are there too.
	newest entry
}

type patch struct {
	series series
	at     int
	bits   []byte
	old    []byte // what the stretch is believed to hold; nil for a guess
}

const (
	patchBytes     = 1000 // divides pageBytes, so a patch keeps to one page
	patchGap       = 100  // bytes; a longer gap costs more than another patch
	patchesPerTrip = 100
)

// add must be given the users of a series in the order of their ordinals.
func (p *patcher) add(s series, ordinal uint32, bits byte) {
	at, shift := s.place(ordinal)
	n := len(p.patches) - 1
	if n < 0 || p.patches[n].series != s || p.patches[n].at/patchBytes != at/patchBytes ||
		at > p.patches[n].at+len(p.patches[n].bits)+patchGap {
		p.patches = append(p.patches, patch{series: s, at: at})
		n++
	}
	last := &p.patches[n]
	for len(last.bits) <= at-last.at {
		last.bits = append(last.bits, 0)
	}
	last.bits[at-last.at] |= bits >> shift
}

func (p *patcher) flush(ctx context.Context) error {
	for len(p.patches) > 0 {
		n := min(len(p.patches), patchesPerTrip)
		var args []any
		for _, pt := range p.patches[:n] {
			args = p.appendSwap(args, pt)
		}
		results, err := p.shard.run(ctx, swapScript, args...)
		if err != nil {
			return err
		}
		for i, r := range results {
			if now, refused := r.value.(string); refused {
				p.retry(p.patches[i], []byte(now))
			}
		}
		p.patches = p.patches[n:]
	}
	return nil
}

// retry queues a patch again with the bytes that Redis has. One that lost to a
// writer is halved, so that it gets through however busy the page is.
func (p *patcher) retry(pt patch, now []byte) {
	if half := len(now) / 2; pt.old != nil && half > 0 {
		p.patches = append(p.patches, patch{pt.series, pt.at, pt.bits[:half], now[:half]})
		pt.at, pt.bits, now = pt.at+half, pt.bits[half:], now[half:]
	}
	pt.old = now
	p.patches = append(p.patches, pt)
}

func (p *patcher) appendSwap(args []any, pt patch) []any {
	old := pt.old
	if old == nil {
		old = make([]byte, len(pt.bits))
	}
	updated := make([]byte, len(old))
	var flipped [256]int // how often each pattern of bits changes
	for i, b := range pt.bits {
		if updated[i] = old[i] | b; p.clear {
			updated[i] = old[i] &^ b
		}
		flipped[old[i]^updated[i]]++
	}
	var deltas tally
	width := pt.series.width()
	for pattern, n := range flipped {
		for b := uint8(pattern); n > 0 && b != 0; b &= b - 1 {
			deltas[(7-bits.TrailingZeros8(b))%width] += n
		}
	}
	var columns []byte
	for _, n := range deltas[:width] {
		if p.clear {
			n = -n
		}
		columns = append(strconv.AppendInt(columns, int64(n), 10), ' ')
	}
	g := p.guard
	return append(args, g.field, g.value, string(g.newest.tag), g.newest.ordinal, string(pt.series), pt.at, old, updated, columns)
}

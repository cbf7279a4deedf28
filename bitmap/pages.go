package bitmap

import (
	"context"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
)

func command(args []string, lead ...any) []any {
	out := slices.Grow(lead, len(args))
	for _, a := range args {
		out = append(out, a)
	}
	return out
}

func (v *view) seriesKey(s series) string { return v.key + ":" + v.epoch + ":" + string(s) }

// keys names a run of the buckets ("u") or of the pages of a series.
func (v *view) keys(of series, from, to int) []string {
	keys, prefix := make([]string, 0, to-from), v.seriesKey(of)+":"
	for i := from; i < to; i++ {
		keys = append(keys, prefix+strconv.Itoa(i))
	}
	return keys
}

// getAll fetches strings; a missing one comes back empty.
func (v *view) getAll(ctx context.Context, keys []string, perCommand int) ([]string, error) {
	var cmds []redis.Cmder
	for some := range slices.Chunk(keys, min(perCommand, v.wire.MaxElements())) {
		cmds = append(cmds, redis.NewStringSliceCmd(ctx, command(some, "mget")...))
	}
	if err := v.wire.Read(ctx, cmds...); err != nil {
		return nil, err
	}
	values := make([]string, 0, len(keys))
	for _, cmd := range cmds {
		values = append(values, cmd.(*redis.StringSliceCmd).Val()...)
	}
	return values, nil
}

// pages fetches the bytes of a series, and names a page that it finds lost.
func (v *view) pages(ctx context.Context, s series, extent int) (data []byte, lost string, err error) {
	const pagesPerCommand = 16
	keys := v.keys(s, 0, (extent+pageBytes-1)/pageBytes)
	pages, err := v.getAll(ctx, keys, pagesPerCommand)
	if err != nil {
		return nil, "", err
	}
	data = make([]byte, extent)
	for i, page := range pages {
		// The last page may have grown since the head was read.
		if copy(data[i*pageBytes:min((i+1)*pageBytes, extent)], page) < min(pageBytes, extent-i*pageBytes) {
			return nil, keys[i], nil
		}
	}
	return data, "", nil
}

// contents is a series as it was fetched.
type contents struct {
	data  []byte
	lanes lanes
}

// fetch returns a series no older than st, checked against the head. Pages that
// are all there but do not add up to its counts are returned beside the error.
func (v *view) fetch(ctx context.Context, s series, st state) (contents, error) {
	// A page that is missing while its series changes may have been dropped with
	// it, by Flags.Delete or retention. If that seems so every time, it is lost.
	const attempts = 5
	for attempt := 1; ; attempt++ {
		data, lost, err := v.pages(ctx, s, st.extent)
		if err != nil {
			return contents{}, err
		}
		c := contents{data, splitLanes(data, s.width())}
		if lost == "" && (!st.counted || c.lanes.tally() == st.counts) {
			return c, nil
		}
		h, err := v.head(ctx, []series{s})
		if err != nil {
			return contents{}, err
		}
		changed := h.states[s].stamp != st.stamp
		switch span, days := s.span(); {
		case days && changed && span < h.horizon.span():
			return contents{}, errStale // its days expired meanwhile, which is not to have no users
		case lost == "" && changed:
			return c, nil
		case lost == "":
			return c, lostError("a page of " + v.seriesKey(s))
		case !changed || attempt == attempts:
			return contents{}, lostError(lost)
		}
		st = h.states[s]
	}
}

package bitmap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A view reads a shard over several round trips. It keeps to the epoch that it
// first meets, and returns errStale if Clear or Repair starts another.
type view struct {
	*shard
	epoch string
}

// withView runs fn, and again for as long as its view turns stale.
func (sh *shard) withView(fn func(*view) error) error {
	for {
		if err := fn(&view{shard: sh}); !errors.Is(err, errStale) {
			return err
		}
	}
}

// head is a reading of a shard's head. That of a new name is empty.
type head struct {
	users   int // ordinals handed out
	buckets int
	erased  string // changes whenever a user is erased
	horizon Day
	states  map[series]state
}

var headFields = []string{"version", "epoch", "size", "buckets", "erased", "horizon"}

// head reads the head with the states of the given series, where they exist.
func (v *view) head(ctx context.Context, of []series) (head, error) {
	if len(headFields)+len(of) > v.wire.MaxElements() && len(of) > 0 {
		return v.wholeHead(ctx)
	}
	names := slices.Grow(slices.Clip(headFields), len(of))
	for _, s := range of {
		names = append(names, string(s))
	}
	return v.readHead(ctx, func() (map[string]string, error) {
		cmd := redis.NewSliceCmd(ctx, command(names, "hmget", v.key)...)
		if err := v.wire.Read(ctx, cmd); err != nil {
			return nil, err
		}
		fields := make(map[string]string, len(names))
		for i, value := range cmd.Val() {
			if value != nil {
				fields[names[i]] = text(value)
			}
		}
		return fields, nil
	})
}

// wholeHead reads the head with the state of every series.
func (v *view) wholeHead(ctx context.Context) (head, error) {
	return v.readHead(ctx, func() (map[string]string, error) {
		cmd := redis.NewMapStringStringCmd(ctx, "hgetall", v.key)
		if err := v.wire.Read(ctx, cmd); err != nil {
			return nil, err
		}
		return cmd.Val(), nil
	})
}

func (v *view) readHead(ctx context.Context, read func() (map[string]string, error)) (head, error) {
	var fields map[string]string
	r := v.one(ctx, false, func() (r result) {
		fields, r.err = read()
		if redis.HasErrorPrefix(r.err, "WRONGTYPE") || r.err == nil && (fields["version"] != layoutVersion || fields["epoch"] == "") {
			fields, r.err = nil, errShut
		}
		return r
	})
	if r.err != nil || fields == nil {
		return head{horizon: minDay}, r.err
	}
	v.markSeen()
	if v.epoch == "" {
		v.epoch = fields["epoch"]
	} else if v.epoch != fields["epoch"] {
		return head{}, errStale
	}
	h, ok := parseHead(fields)
	if !ok {
		return head{}, fmt.Errorf("%w: the fields of %s are damaged; delete that key and Repair", ErrLost, v.key)
	}
	return h, nil
}

func parseHead(fields map[string]string) (h head, ok bool) {
	users, _, _ := strings.Cut(fields["size"], " ")
	h = head{erased: fields["erased"], horizon: parseHorizon(fields["horizon"]), states: map[series]state{}}
	var err1, err2 error
	h.users, err1 = strconv.Atoi(users)
	h.buckets, err2 = strconv.Atoi(fields["buckets"])
	if err1 != nil || err2 != nil || h.users < 0 || h.users > maxExtent || h.buckets < 1 || h.buckets > maxBuckets {
		return head{}, false
	}
	for name, value := range fields {
		if s := series(name); strings.IndexByte(name, ':') == 1 {
			if h.states[s], ok = parseState(s, value); !ok || !s.valid() {
				return head{}, false
			}
		}
	}
	return h, true
}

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

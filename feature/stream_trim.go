package feature

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

// A streamID is an event's ID in a form that can be ordered.
type streamID struct{ millis, serial uint64 }

// streamParseID reads an ID that Redis has written.
func streamParseID(text string) (id streamID) {
	millis, serial, _ := strings.Cut(text, "-")
	id.millis, _ = strconv.ParseUint(millis, 10, 64)
	id.serial, _ = strconv.ParseUint(serial, 10, 64)
	return id
}

func (id streamID) String() string { return fmt.Sprintf("%d-%d", id.millis, id.serial) }

func (id streamID) before(other streamID) bool {
	return cmp.Or(cmp.Compare(id.millis, other.millis), cmp.Compare(id.serial, other.serial)) < 0
}

func (id streamID) next() streamID {
	if id.serial == math.MaxUint64 {
		return streamID{id.millis + 1, 0}
	}
	return streamID{id.millis, id.serial + 1}
}

// A streamMark says that group still needs the events from id on. The zero
// mark is that of a stream without groups, which keeps everything for the first.
type streamMark struct {
	id    streamID
	group string
}

func (m streamMark) blame() string {
	if m.group == "" {
		return "no group consumes them"
	}
	return fmt.Sprintf("group %q has not acknowledged the oldest", m.group)
}

func (s *Stream) groups(ctx context.Context) ([]redis.XInfoGroup, error) {
	cmd := redis.NewXInfoGroupsCmd(ctx, s.opts.Name)
	if err := s.redis.Read(ctx, cmd); streamGone(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return cmd.Val(), nil
}

// oldestNeeded returns the mark of the group that is furthest behind. Marks
// only advance, so this needs no transaction, provided that it asks what was
// delivered before it asks what is pending.
func (s *Stream) oldestNeeded(ctx context.Context) (oldest streamMark, err error) {
	groups, err := s.groups(ctx)
	for i, group := range groups {
		mark := streamMark{streamParseID(group.LastDeliveredID).next(), group.Name}
		if group.Pending > 0 {
			first, err := s.pending(ctx, group.Name, 0, streamID{}, 1)
			if err != nil && !streamGone(err) {
				return streamMark{}, err
			}
			if len(first) > 0 && streamParseID(first[0].ID).before(mark.id) {
				mark.id = streamParseID(first[0].ID)
			}
		}
		if i == 0 || mark.id.before(oldest.id) {
			oldest = mark
		}
	}
	return oldest, err
}

// pending lists up to n events, from an ID on, that were last delivered at least idle ago and not acknowledged.
func (s *Stream) pending(ctx context.Context, group string, idle time.Duration, from streamID, n int) ([]redis.XPendingExt, error) {
	cmd := redis.NewXPendingExtCmd(ctx, "xpending", s.opts.Name, group, "idle", idle.Milliseconds(), from.String(), "+", n)
	if err := s.redis.Read(ctx, cmd); err != nil {
		return nil, err
	}
	return cmd.Val(), nil
}

// streamTrim removes a bounded number of events from before an ID. The first
// form frees whole nodes only; if it frees none, less than a node is left to go.
// Kvrocks has only the second.
var streamTrim = wire.NewScript(`
local n = redis.pcall('XTRIM', KEYS[1], 'MINID', '~', ARGV[1], 'LIMIT', ARGV[2])
if type(n) == 'number' and n > 0 then return n end
return redis.call('XTRIM', KEYS[1], 'MINID', ARGV[1])`)

// streamTrimStep is ten nodes of a stream, which Redis frees in microseconds.
const streamTrimStep = 1000

// trim removes some of the events that no group needs, and returns how many.
func (s *Stream) trim(ctx context.Context, oldest streamMark) (int64, error) {
	cmd := streamTrim.Cmd(1, s.opts.Name, oldest.id.String(), streamTrimStep)
	if err := s.redis.Read(ctx, cmd); err != nil { // safe to repeat
		return 0, err
	}
	return cmd.Int64()
}

// survey notes the stream's length and lag, and trims what other programs have added past MaxLen.
func (s *Stream) survey(ctx context.Context) error {
	oldest, err := s.oldestNeeded(ctx)
	if err != nil {
		return err
	}
	length := redis.NewIntCmd(ctx, "xlen", s.opts.Name)
	first := redis.NewXMessageSliceCmd(ctx, "xrange", s.opts.Name, oldest.id.String(), "+", "count", 1)
	if err := s.redis.Read(ctx, length, first); err != nil {
		return err
	}
	n := length.Val()
	for removed := int64(1); n > int64(s.opts.MaxLen) && removed > 0; n -= removed {
		if removed, err = s.trim(ctx, oldest); err != nil {
			return err
		}
	}
	var lag time.Duration
	for _, event := range first.Val() {
		lag = max(time.Since(time.UnixMilli(int64(streamParseID(event.ID).millis))), 0)
	}
	s.count(func(stats *StreamStats) { stats.Len, stats.Lag = int(n), lag })
	return nil
}

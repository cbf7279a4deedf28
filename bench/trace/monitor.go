package trace

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
)

// monitor reads the output of redis-cli MONITOR:
//
//	1700000000.123456 [0 127.0.0.1:50000] "set" "a \"key\"" "1" "EX" "60"
type monitor struct {
	lines *lines
	clock timeline
	line  monitorLine
	now   time.Duration
	// queue[taken:] are the requests of the current line that are still to come.
	queue []Request
	taken int
	// spaces keeps databases apart: each number's salt for its keys. A flush
	// forgets the salt, so that no key from before it is hit again.
	spaces  map[uint64]uint64
	salts   uint64
	skipped map[string]int64
}

type monitorLine struct {
	seconds float64
	db      uint64
	// args stay escaped: Redis has one spelling for each string.
	args [][]byte
}

func newMonitor(l *lines) *monitor {
	return &monitor{lines: l, spaces: map[uint64]uint64{}, skipped: map[string]int64{}}
}

func (m *monitor) next(req *Request) error {
	for m.taken == len(m.queue) {
		line, err := m.lines.next()
		if err != nil {
			return err
		}
		if !m.line.parse(line) {
			if isClientMessage(line) {
				continue
			}
			return m.lines.malformed(line, `a MONITOR line (time [db client] "command" "argument"...)`)
		}
		if m.now, err = m.clock.at(m.line.seconds); err != nil {
			return m.lines.errorf("%w", err)
		}
		m.queue, m.taken = m.queue[:0], 0
		m.translate(m.line.args[0], m.line.args[1:])
	}
	*req = m.queue[m.taken]
	m.taken++
	return nil
}

func (m *monitor) translate(command []byte, args [][]byte) {
	name := strings.ToLower(string(command))
	switch effect := redisCommands[name]; {
	case name == "flushall":
		clear(m.spaces)
	case name == "flushdb":
		delete(m.spaces, m.line.db)
	case effect != nil && len(args) > 0:
		effect(m, args)
	default:
		// Redis has a few hundred commands; only a damaged file has more.
		if len(m.skipped) >= 1000 || len(name) > 40 {
			name = "others"
		}
		m.skipped[name]++
	}
}

func (m *monitor) emit(op Op, ttl time.Duration, keys ...[]byte) {
	salt, ok := m.spaces[m.line.db]
	if !ok {
		salt = mix(m.salts)
		m.spaces[m.line.db] = salt
		m.salts++
	}
	for _, key := range keys {
		m.queue = append(m.queue, Request{Key: xxhash.Sum64(key) ^ salt, Op: op, Time: m.now, TTL: ttl})
	}
}

func (m *monitor) finish(info *Info) {
	names := slices.SortedFunc(maps.Keys(m.skipped), func(a, b string) int {
		return cmp.Or(cmp.Compare(m.skipped[b], m.skipped[a]), cmp.Compare(a, b))
	})
	var total int64
	for i, name := range names {
		total += m.skipped[name]
		names[i] = fmt.Sprintf("%s %d", strings.ToUpper(name), m.skipped[name])
	}
	if len(names) > 6 {
		names = append(names[:6], "...")
	}
	if total > 0 {
		info.Notes = []string{fmt.Sprintf("skipped %d commands that are not reads or writes of a key (%s)", total, strings.Join(names, ", "))}
	}
}

func (l *monitorLine) parse(line []byte) bool {
	stamp, rest, _ := bytes.Cut(line, []byte(" ["))
	db, rest, _ := bytes.Cut(rest, []byte(" "))
	// The client may hold brackets of its own: [::1]:6379.
	_, rest, found := bytes.Cut(rest, []byte(`] "`))
	seconds, err := strconv.ParseFloat(string(stamp), 64)
	number, ok := parseUint(db)
	if !found || err != nil || !ok {
		return false
	}
	l.seconds, l.db, l.args = seconds, number, l.args[:0]
	for {
		end := 0
		for end < len(rest) && rest[end] != '"' {
			if rest[end] == '\\' {
				end++
			}
			end++
		}
		if end >= len(rest) {
			return false
		}
		l.args = append(l.args, rest[:end])
		if end == len(rest)-1 {
			return true
		}
		if rest, ok = bytes.CutPrefix(rest[end:], []byte(`" "`)); !ok {
			return false
		}
	}
}

func isMonitorLine(line []byte) bool {
	return isClientMessage(line) || new(monitorLine).parse(line)
}

// isClientMessage recognises what redis-cli prints before and after the commands. All
// but OK go to standard error, which nohup and 2>&1 put in the file.
func isClientMessage(line []byte) bool {
	return string(line) == "OK" || string(line) == "Error: Server closed the connection" ||
		bytes.HasPrefix(line, []byte("Warning: Using a password"))
}

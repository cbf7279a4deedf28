package trace

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
)

// csvParser reads the rows of a table whose layout is known.
type csvParser struct {
	layout
	in *csv.Reader
	// The columns' indexes; -1 for one that is not read.
	key, size, time, op, ttl int
	// unit is that of a numeric time; 0 until the first one settles it.
	unit  time.Duration
	clock timeline
	// lastLine is where the latest row began, not counting the title's lines.
	lastLine int
}

func newCSVParser(in *bufio.Reader, head []byte, opts Options, info *Info) (parser, error) {
	p := &csvParser{layout: findLayout(head, opts), unit: opts.TimeUnit}
	if len(p.data) == 0 && len(head) < headSize {
		return nil, errEmpty
	}
	var errs [5]error
	p.key, errs[0] = p.keyColumn(opts.KeyColumn)
	p.size, errs[1] = p.column("Options.SizeColumn", opts.SizeColumn, sizeNames)
	p.time, errs[2] = p.column("Options.TimeColumn", opts.TimeColumn, timeNames)
	p.op, errs[3] = p.column("Options.OpColumn", opts.OpColumn, opNames)
	p.ttl, errs[4] = p.column("Options.TTLColumn", opts.TTLColumn, ttlNames)
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	if opts.OpColumn == "" && p.op >= 0 && !slices.ContainsFunc(p.data, p.hasOp) {
		info.Notes = []string{fmt.Sprintf("column %s holds no get, set or delete, so every row counts as a read", p.name(p.op))}
		p.op = -1
	}
	if p.unit == 0 && p.time >= 0 && p.header.fields != nil {
		p.unit = unitOfName(normalize(p.header.fields[p.time]))
	}
	info.Layout, info.Sizes, info.Times = p.describe(), p.size >= 0, p.time >= 0
	p.data = nil
	if _, err := in.Discard(p.header.offset); err != nil {
		return nil, err
	}
	p.in = newCSVReader(&boundedLines{in: in}, p.separator)
	p.in.ReuseRecord = true
	return p.next, nil
}

func (p *csvParser) hasOp(r row) bool {
	if p.op >= len(r.fields) {
		return false
	}
	_, ok := parseOp(strings.ToLower(r.fields[p.op]))
	return ok
}

func (p *csvParser) describe() string {
	var parts []string
	roles := [...]string{"key", "size", "time", "operation", "TTL"}
	for i, column := range []int{p.key, p.size, p.time, p.op, p.ttl} {
		if column >= 0 {
			parts = append(parts, roles[i]+" in column "+p.name(column))
		}
	}
	if p.header.fields == nil {
		parts = append(parts, "no header")
	}
	return strings.Join(parts, ", ")
}

func (p *csvParser) next() (Request, error) {
	for {
		fields, err := p.in.Read()
		if err != nil {
			return Request{}, p.readError(err)
		}
		p.lastLine, _ = p.in.FieldPos(0)
		filled := trimFields(fields)
		// Files that were joined repeat their header.
		if len(filled) == 0 || slices.EqualFunc(filled, p.header.fields, strings.EqualFold) {
			continue
		}
		var req Request
		switch {
		case len(fields) >= p.width && len(filled) <= p.width:
			req, err = p.request(fields)
		case strings.HasPrefix(fields[0], "#"):
			continue
		default:
			err = fmt.Errorf("%d fields separated by %q, where the other rows have %d", len(fields), p.separator, p.width)
		}
		if err != nil {
			return Request{}, fmt.Errorf("line %d: %w", p.header.line+p.lastLine, err)
		}
		return req, nil
	}
}

func (p *csvParser) readError(err error) error {
	if errors.Is(err, io.EOF) {
		return io.EOF
	}
	line := p.lastLine + 1
	if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
		line, err = syntax.StartLine, syntax.Err
	}
	return fmt.Errorf("line %d: %w", p.header.line+line, err)
}

func (p *csvParser) request(fields []string) (req Request, err error) {
	key := fields[p.key]
	switch {
	case key == "":
		return req, fmt.Errorf("the key in column %s is empty", p.name(p.key))
	case isRounded(key):
		return req, fmt.Errorf("the key %s is a number that a spreadsheet has rounded; export the column as text", quote(key))
	case strings.IndexByte(key, 0) >= 0:
		return req, errors.New("byte 0x00 is not text")
	}
	req.Key = xxhash.Sum64String(key)
	if p.op >= 0 {
		var ok bool
		if req.Op, ok = parseOp(strings.ToLower(fields[p.op])); !ok {
			return req, unusable("Options.OpColumn", fmt.Errorf("%s is not an operation such as get, set or delete", quote(fields[p.op])))
		}
	}
	if p.size >= 0 && (req.Op != Delete || fields[p.size] != "") {
		if req.Size, err = parseWhole(fields[p.size], "bytes"); err != nil {
			return req, unusable("Options.SizeColumn", err)
		}
	}
	// Redis gives -1 as the TTL of a key that has none.
	if p.ttl >= 0 && fields[p.ttl] != "" && fields[p.ttl] != "-1" {
		seconds, err := parseWhole(fields[p.ttl], "seconds")
		if err != nil {
			return req, unusable("Options.TTLColumn", err)
		}
		req.TTL = lifetime(float64(seconds))
	}
	if p.time >= 0 {
		if req.Time, err = p.parseTime(fields[p.time]); err != nil {
			return req, unusable("Options.TimeColumn", err)
		}
	}
	return req, nil
}

func unusable(option string, err error) error {
	return fmt.Errorf("%w; to do without this column, set %s to none", err, option)
}

// isRounded recognises 1.23457E+15, to which many different keys shrink.
func isRounded(key string) bool {
	n := len(key)
	return n > 4 && key[n-4:n-2] == "E+" && isNumber(key[n-2:]) && isNumber(strings.Replace(key[:n-4], ",", ".", 1))
}

// parseWhole accepts 512.0 and 512,00, but not 512.000, which may be thousands.
func parseWhole(text, unit string) (uint32, error) {
	digits := text
	if i := strings.IndexAny(text, ".,"); i >= 0 && (text[i+1:] == "0" || text[i+1:] == "00") {
		digits = text[:i]
	}
	n, err := strconv.ParseUint(digits, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%s is not a number of %s in plain digits, up to %d", quote(text), unit, uint32(math.MaxUint32))
	}
	return uint32(n), nil
}

// dateLayouts are the spellings in which day and month cannot be confused.
var dateLayouts = []string{
	time.RFC3339, "2006-01-02T15:04:05", time.DateTime, "2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05Z07",
	"2006-01-02T15:04:05Z0700", "2006-01-02 15:04:05 Z0700", "2006-01-02 15:04:05 UTC", "2006-01-02 15:04", time.DateOnly,
	"2006/01/02 15:04:05", "02.01.2006 15:04:05", "02/Jan/2006:15:04:05 -0700", time.TimeOnly,
}

func (p *csvParser) parseTime(text string) (time.Duration, error) {
	number := text
	// A decimal comma, unless it could be marking thousands.
	if whole, fraction, ok := strings.Cut(text, ","); ok && (len(whole) > 3 || len(fraction) != 3 || p.separator == ';') {
		number = whole + "." + fraction
	}
	if !strings.Contains(text, ":") && !isRounded(text) {
		if n, err := strconv.ParseFloat(number, 64); err == nil {
			if p.unit == 0 {
				p.unit = unitOfUnixTime(n)
			}
			return p.clock.at(n * p.unit.Seconds())
		}
	}
	for _, layout := range dateLayouts {
		if t, err := time.Parse(layout, text); err == nil {
			return p.clock.at(float64(t.Unix()) + float64(t.Nanosecond())/1e9)
		}
	}
	return 0, fmt.Errorf("the time %s is neither a plain number nor a date such as 2025-03-15 14:30:00", quote(text))
}

func unitOfName(name string) time.Duration {
	for suffix, unit := range map[string]time.Duration{"ms": time.Millisecond, "us": time.Microsecond, "ns": time.Nanosecond} {
		if stem, ok := strings.CutSuffix(name, suffix); ok && slices.Contains(timeNames, stem) {
			return unit
		}
	}
	return 0
}

// unitOfUnixTime returns the largest unit that puts n before the year 5000.
func unitOfUnixTime(n float64) time.Duration {
	unit := time.Second
	for unit > 1 && n*unit.Seconds() > 1e11 {
		unit /= 1000
	}
	return unit
}

// boundedLines fails on a line longer than maxLine, which encoding/csv would
// gather in memory.
type boundedLines struct {
	in     io.Reader
	length int
}

func (b *boundedLines) Read(p []byte) (int, error) {
	n, err := b.in.Read(p)
	if b.length += n; slices.Contains(p[:n], '\n') {
		b.length = 0
	}
	if b.length > maxLine {
		return 0, errLongLine
	}
	return n, err
}

package trace

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	// separators are in order of preference: the earlier ones seldom occur
	// inside a field.
	separators = "\t;,| "
	// maxTitle is how many rows may stand above the header.
	maxTitle = 30
)

// The usual names of columns, as normalize spells them.
var (
	keyNames = strings.Fields("key keys cachekey rediskey keyid keyname objid objectid object lbn lba")
	// weakKeyNames may name something else: an id often numbers the rows.
	weakKeyNames = strings.Fields("id url uri path item itemid block blockid page pageid")
	sizeNames    = strings.Fields("size bytes sizebytes objsize objectsize valuesize")
	timeNames    = strings.Fields(`time timestamp ts datetime clocktime unixtime times timestamps timesec
		timems timestampms tsms timeus timestampus tsus timens timestampns tsns`)
	opNames  = strings.Fields("op operation command cmd method")
	ttlNames = strings.Fields("ttl ttls ttlsec ttlseconds")
	allNames = slices.Concat(keyNames, weakKeyNames, sizeNames, timeNames, opNames, ttlNames)
)

// row is a record near the top of the file that is not blank.
type row struct {
	fields []string
	// offset and line count the bytes and lines before the row.
	offset, line int
}

// layout is what the top of a CSV tells about the whole.
type layout struct {
	separator rune
	width     int
	// header has no fields if the file has none.
	header row
	// named is set when the header was recognised by its names.
	named bool
	data  []row
}

func newCSVReader(in io.Reader, separator rune) *csv.Reader {
	r := csv.NewReader(in)
	r.Comma, r.FieldsPerRecord = separator, -1
	// With tabs, trimming would swallow empty fields.
	r.TrimLeadingSpace = separator != '\t'
	return r
}

// findLayout tries each separator and keeps the one that explains the most.
func findLayout(head []byte, opts Options) layout {
	head = wholeLines(head)
	if opts.Separator != 0 {
		l, _ := layoutWith(head, opts.Separator, opts)
		return l
	}
	best, _ := layoutWith(head, ',', opts)
	bestScore := 0
	for _, separator := range separators {
		l, score := layoutWith(head, separator, opts)
		if l.width < 2 || 2*score < len(l.data) {
			continue
		}
		if separator == ' ' && (bestScore > 0 || best.named && !l.named) {
			continue
		}
		if l.named {
			score += len(head)
		}
		if score > bestScore {
			best, bestScore = l, score
		}
	}
	return best
}

// layoutWith also returns how many rows have the usual width.
func layoutWith(head []byte, separator rune, opts Options) (layout, int) {
	l := layout{separator: separator, data: readRows(head, separator)}
	widths := map[int]int{}
	for _, r := range l.data {
		n := len(r.fields)
		if widths[n]++; widths[n] >= widths[l.width] {
			l.width = n
		}
	}
	regular := widths[l.width]
	if opts.Header == NoHeader {
		return l, regular
	}
	at := l.namedRow(opts)
	if l.named = at >= 0; !l.named {
		at = l.wordyRow(opts.Header == WithHeader)
	}
	if at >= 0 {
		l.header, l.data = l.data[at], l.data[at+1:]
		l.width = len(l.header.fields)
	}
	return l, regular
}

func readRows(head []byte, separator rune) []row {
	r := newCSVReader(bytes.NewReader(head), separator)
	r.LazyQuotes = true // a title is free text
	var rows []row
	for offset, line := 0, 0; ; {
		fields, err := r.Read()
		if err != nil {
			return rows
		}
		if fields = trimFields(fields); len(fields) > 0 {
			rows = append(rows, row{fields, offset, line})
		}
		end := int(r.InputOffset())
		line += bytes.Count(head[offset:end], []byte("\n"))
		offset = end
	}
}

// trimFields drops the space round each field, and empty fields at the end.
func trimFields(fields []string) []string {
	width := 0
	for i, f := range fields {
		if fields[i] = strings.TrimSpace(f); fields[i] != "" {
			width = i + 1
		}
	}
	return fields[:width]
}

// namedRow returns the top row with the most column names, or -1. A row that
// holds a number, or lies below one of full width that does, is data.
func (l *layout) namedRow(opts Options) int {
	names := slices.Clone(allNames)
	for _, name := range []string{opts.KeyColumn, opts.SizeColumn, opts.TimeColumn, opts.OpColumn, opts.TTLColumn} {
		if name != "" && !isNumber(name) && name != NoColumn {
			names = append(names, normalize(name))
		}
	}
	best, most := -1, 0
	for i, r := range l.data[:min(len(l.data), maxTitle+1)] {
		if slices.ContainsFunc(r.fields, isNumber) {
			if len(r.fields) >= l.width && l.width != 2 {
				break
			}
			continue
		}
		n := 0
		for _, f := range r.fields {
			if slices.Contains(names, normalize(f)) {
				n++
			}
		}
		if n > most && len(r.fields) >= l.width && (n > 1 || l.standsOut(i)) {
			best, most = i, n
		}
	}
	return best
}

// standsOut reports whether row i, which has one column name, is a header
// rather than a request for a key such as "page" or "/path".
func (l *layout) standsOut(i int) bool {
	first := !slices.ContainsFunc(l.data[:i], func(r row) bool {
		return len(r.fields) >= l.width && !strings.Contains(r.fields[0], " ")
	})
	plain := !slices.ContainsFunc(l.data[i].fields, func(f string) bool { return strings.HasPrefix(f, "/") })
	return first && plain
}

// wordyRow returns the first row of full width if it is a header, or -1. It is
// one if it has a word in a column where all the rows below have digits.
func (l *layout) wordyRow(sure bool) int {
	at := slices.IndexFunc(l.data, func(r row) bool { return len(r.fields) >= l.width })
	if sure || at < 0 {
		return at
	}
	top, below := l.data[at].fields, l.data[at+1:]
	if at > maxTitle || len(below) == 0 || slices.ContainsFunc(top, isNumber) {
		return -1
	}
	for column, word := range top {
		if !isNumber(word) && word != "" && !slices.ContainsFunc(below, func(r row) bool {
			return column >= len(r.fields) || !isNumber(r.fields[column]) && (hasDigit(word) || !hasDigit(r.fields[column]))
		}) {
			return at
		}
	}
	return -1
}

func hasNamedColumns(head []byte) bool { return findLayout(head, Options{}).named }

func hasDigit(s string) bool { return strings.ContainsAny(s, "0123456789") }

func isNumber(s string) bool { return hasDigit(s) && strings.Trim(s, "0123456789.-") == "" }

// normalize makes "Object ID", "object_id" and "# objectId" the same name.
func normalize(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// column resolves an option to an index, or to -1 if there is no such column.
func (l *layout) column(option, chosen string, usual []string) (int, error) {
	if strings.EqualFold(chosen, NoColumn) {
		return -1, nil
	}
	if n, err := strconv.Atoi(chosen); err == nil {
		if n < 1 || n > l.width {
			return 0, l.errorf("%s is %d, but the columns are numbered 1 to %d", option, n, l.width)
		}
		return n - 1, nil
	}
	if chosen != "" {
		usual = []string{normalize(chosen)}
	}
	found := -1
	for i, name := range l.header.fields {
		if !slices.Contains(usual, normalize(name)) {
			continue
		}
		if found >= 0 {
			return 0, l.errorf("columns %s and %s both fit; set %s to one of them", l.name(found), l.name(i), option)
		}
		found = i
	}
	if found < 0 && chosen != "" {
		return 0, l.errorf("%s is %q, but %s", option, chosen, l.choices())
	}
	return found, nil
}

func (l *layout) keyColumn(chosen string) (int, error) {
	const option = "Options.KeyColumn"
	key, err := l.column(option, chosen, keyNames)
	if err != nil || key >= 0 {
		return key, err
	}
	if l.width == 1 {
		return 0, nil
	}
	if key, err = l.column(option, "", weakKeyNames); err != nil || key >= 0 && l.repeats(key) {
		return key, err
	}
	advice := "set " + option
	if !l.named {
		advice += ", or Options.Format to lines if each whole line is a key"
	}
	return 0, l.errorf("cannot tell which column holds the key: %s; %s", l.choices(), advice)
}

// repeats reports whether some value occurs twice in a column.
func (l *layout) repeats(column int) bool {
	seen := map[string]bool{}
	for _, r := range l.data {
		if column < len(r.fields) {
			if seen[r.fields[column]] {
				return true
			}
			seen[r.fields[column]] = true
		}
	}
	return false
}

func (l *layout) name(column int) string {
	if column < len(l.header.fields) {
		return fmt.Sprintf("%d (%s)", column+1, quote(l.header.fields[column]))
	}
	return strconv.Itoa(column + 1)
}

func (l *layout) choices() string {
	if l.header.fields == nil {
		return fmt.Sprintf("there is no header that names the %d columns (separated by %q), so they go by number", l.width, l.separator)
	}
	names := make([]string, min(l.width, 20))
	for i := range names {
		names[i] = l.name(i)
	}
	return "the columns are " + strings.Join(names, ", ")
}

func (l *layout) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %s", l.header.line+1, fmt.Sprintf(format, args...))
}

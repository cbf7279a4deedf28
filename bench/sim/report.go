package sim

import (
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/hotset-cache/hotset/bench/trace"
)

// Unit is what a result's size counts.
type Unit string

// The units.
const (
	InEntries Unit = "entries"
	InBytes   Unit = "bytes"
)

// Format writes n for a reader: "12,500" entries, or "64.0 MB".
func (u Unit) Format(n int64) string {
	if u == InBytes {
		amount, prefix := float64(n), 0
		for ; amount >= 999.95; amount /= 1000 {
			prefix++
		}
		text := strings.TrimSuffix(strconv.FormatFloat(amount, 'f', 1, 64), ".0")
		return text + " " + [...]string{"B", "kB", "MB", "GB", "TB", "PB", "EB"}[prefix]
	}
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// Result is what one policy did at one size.
type Result struct {
	Policy string `json:"policy"`
	Size   int64  `json:"size"`
	Unit   Unit   `json:"unit"`
	// HitRatio is the share of reads that hit, from 0 to 1. For a sampled trace it
	// is an estimate for all keys, so it differs from what Hits and Misses give.
	HitRatio float64 `json:"hit_ratio"`
	// ByteHitRatio is the share of the bytes read, if the trace has sizes.
	ByteHitRatio float64 `json:"byte_hit_ratio,omitempty"`
	Hits         int64   `json:"hits"`
	Misses       int64   `json:"misses"`
	// Refused counts writes for which the policy would evict nothing.
	Refused int64 `json:"refused,omitempty"`
}

// Report is the outcome of an experiment. It marshals to JSON as the command
// prints it.
type Report struct {
	Format trace.Format `json:"format,omitempty"`
	// Requests counts reads, writes and deletes, and Distinct their keys.
	Requests int `json:"requests"`
	Reads    int `json:"reads"`
	Distinct int `json:"distinct"`
	// Bytes is the size of all distinct keys, if the trace has sizes.
	Bytes int64 `json:"bytes,omitempty"`
	// Seconds is how long the trace lasts, if it has a clock.
	Seconds float64 `json:"seconds,omitempty"`
	// Sample is n if the trace holds one key in n.
	Sample int    `json:"sample,omitempty"`
	Seed   uint64 `json:"seed"`
	// Results are by policy, then by size.
	Results []Result `json:"results"`
	// Notes say what limits the results.
	Notes []string `json:"notes,omitempty"`
}

// WriteTable writes hit ratios with a row for each policy and a column for each
// size, then the same by bytes if the trace has sizes, then the notes.
func (r *Report) WriteTable(w io.Writer) error {
	rows := append(r.sizeRows(), r.ratioRows("hit ratio", func(r Result) float64 { return r.HitRatio })...)
	if r.Bytes > 0 {
		rows = append(rows, r.ratioRows("byte hit ratio", func(r Result) float64 { return r.ByteHitRatio })...)
	}
	text := align(rows)
	if len(r.Notes) > 0 {
		text += "\nnote: " + strings.Join(r.Notes, "\nnote: ") + "\n"
	}
	_, err := io.WriteString(w, text)
	return err
}

// sizeRows heads the columns. Every policy has the first one's sizes.
func (r *Report) sizeRows() [][]string {
	sizes, shares := []string{"size"}, []string{"of working set"}
	for _, result := range r.Results {
		if result.Policy == r.Results[0].Policy {
			sizes = append(sizes, result.Unit.Format(result.Size))
			format := "%.1f%%"
			if r.share(result) < 0.001 {
				format = "%.1g%%"
			}
			shares = append(shares, fmt.Sprintf(format, 100*r.share(result)))
		}
	}
	return [][]string{sizes, shares}
}

func (r *Report) ratioRows(title string, ratio func(Result) float64) [][]string {
	rows := [][]string{{title}}
	for i, result := range r.Results {
		if i == 0 || result.Policy != r.Results[i-1].Policy {
			rows = append(rows, []string{"  " + result.Policy})
		}
		last := &rows[len(rows)-1]
		*last = append(*last, fmt.Sprintf("%.2f%%", 100*ratio(result)))
	}
	return rows
}

// share is the part of the working set that a result's cache has room for.
func (r *Report) share(result Result) float64 {
	whole := int64(r.Distinct)
	if result.Unit == InBytes {
		whole = r.Bytes
	}
	return float64(result.Size) / float64(whole) / float64(max(r.Sample, 1))
}

// align sets the first column to the left and the others to the right, which
// text/tabwriter cannot mix.
func align(rows [][]string) string {
	widths := map[int]int{}
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], len(cell))
		}
	}
	var text strings.Builder
	for _, row := range rows {
		line := fmt.Sprintf("%-*s", widths[0], row[0])
		for i, cell := range row[1:] {
			line += fmt.Sprintf("%*s", widths[i+1]+3, cell)
		}
		text.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	return text.String()
}

// WriteCSV writes a header and a row for each result.
func (r *Report) WriteCSV(w io.Writer) error {
	ratio := func(x float64) string { return strconv.FormatFloat(x, 'f', 6, 64) }
	count := func(n int64) string { return strconv.FormatInt(n, 10) }
	rows := [][]string{{"policy", "size", "unit", "hit_ratio", "byte_hit_ratio", "hits", "misses"}}
	for _, result := range r.Results {
		name, byBytes := result.Policy, ""
		// A spreadsheet would run such a name as a formula.
		if strings.IndexAny(name, "=+-@\t\r") == 0 {
			name = "'" + name
		}
		if r.Bytes > 0 {
			byBytes = ratio(result.ByteHitRatio)
		}
		rows = append(rows, []string{
			name, count(result.Size), string(result.Unit), ratio(result.HitRatio), byBytes, count(result.Hits), count(result.Misses),
		})
	}
	return csv.NewWriter(w).WriteAll(rows)
}

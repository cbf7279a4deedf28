package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/hotset-cache/hotset/bench/trace"
)

const stdinName = "standard input"

// traceFlags say which trace a command reads, and how.
type traceFlags struct {
	Trace string `arg:"" help:"A trace file (plain, gzip or zstd), - for standard input, or a workload to generate: zipf, uniform, scan, loop or shift, as in zipf:keys=1e5,requests=1e6,exponent=0.9."`

	Format string `group:"Trace" placeholder:"NAME" help:"lines, csv, arc, lirs, oracleGeneral, twitter, cache2k, monitor or recording. By default the content decides."`
	Limit  int64  `group:"Trace" placeholder:"N" help:"Read only the first N requests."`

	KeyColumn  string `group:"CSV" placeholder:"COLUMN" help:"The key's column: a name in the header, or a number from 1. Columns with the usual names are found by themselves."`
	SizeColumn string `group:"CSV" placeholder:"COLUMN" help:"The column of sizes in bytes, or none."`
	TimeColumn string `group:"CSV" placeholder:"COLUMN" help:"The column of times, as numbers or ISO dates, or none."`
	OpColumn   string `group:"CSV" placeholder:"COLUMN" help:"The column that says get, set or delete, or none."`
	TTLColumn  string `group:"CSV" placeholder:"COLUMN" name:"ttl-column" help:"The column of TTLs in seconds, or none."`
	TimeUnit   string `group:"CSV" placeholder:"UNIT" help:"The unit of numeric times: d, s, ms, us or ns."`
	Separator  string `group:"CSV" placeholder:"CHAR" help:"The character between fields, or tab."`
	Header     string `group:"CSV" placeholder:"yes|no" help:"Whether there is a header row."`
}

// flagNames turns the libraries' option fields, which their errors name, into
// this command's flags.
var flagNames = strings.NewReplacer(
	"TuneOptions.Size", "--size", "TuneOptions.Target", "--target", "TuneOptions.Bytes", "--bytes",
	"Conditions.Rate", "--rate", "Conditions.TTL", "--ttl", "Conditions.Workers", "--workers",
	"Options.Format", "--format", "Options.Limit", "--limit", "Options.Separator", "--separator", "Options.Header", "--header",
	"Options.KeyColumn", "--key-column", "Options.SizeColumn", "--size-column", "Options.TimeColumn", "--time-column",
	"Options.OpColumn", "--op-column", "Options.TTLColumn", "--ttl-column", "Options.TimeUnit", "--time-unit",
)

// flagError is an error in the command line's words.
type flagError struct{ error }

func (e flagError) Error() string { return flagNames.Replace(e.error.Error()) }
func (e flagError) Unwrap() error { return e.error }

func inFlags(err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return flagError{err}
}

// openTrace is a trace being read.
type openTrace struct {
	trace.Source
	closers []io.Closer
}

func (t *openTrace) Next() (trace.Request, error) {
	req, err := t.Source.Next()
	return req, inFlags(err)
}

// Close also takes the progress bar away.
func (t *openTrace) Close() error {
	var err error
	for _, c := range t.closers {
		err = errors.Join(err, c.Close())
	}
	t.closers = nil
	return err
}

// open streams the trace, with a progress bar if stderr is a terminal.
func (f *traceFlags) open(ctx context.Context, stdin io.Reader, stderr io.Writer) (*openTrace, error) {
	opts, err := f.options()
	if err != nil {
		return nil, err
	}
	t, in, size := &openTrace{}, stdin, int64(-1)
	if f.Trace == "-" {
		if opts.Name = stdinName; isTerminal(stdin) {
			return nil, errors.New("standard input is a terminal; pipe a trace into it, or name a file")
		}
	} else {
		file, err := os.Open(f.Trace)
		if errors.Is(err, fs.ErrNotExist) && f.namesWorkload() {
			t.Source, err = f.generate()
			return t, err
		}
		if err != nil {
			return nil, err
		}
		if stat, err := file.Stat(); err == nil && stat.Mode().IsRegular() {
			size = stat.Size()
		}
		in, t.closers = file, []io.Closer{file}
	}
	if size < 0 {
		in = untilDone(ctx, in)
	}
	bar := newProgress(stderr, "reading", size)
	t.closers = append(t.closers, bar)
	reader, err := trace.NewReader(io.TeeReader(in, bar), opts)
	if err != nil {
		return nil, errors.Join(inFlags(err), t.Close())
	}
	t.Source, t.closers = reader, append([]io.Closer{reader}, t.closers...)
	return t, nil
}

// untilDone returns a reader of in that fails when ctx ends, even if in is a pipe that has gone quiet.
func untilDone(ctx context.Context, in io.Reader) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
	go func() {
		_, err := io.Copy(w, in)
		w.CloseWithError(err)
	}()
	return r
}

func (f *traceFlags) options() (trace.Options, error) {
	opts := trace.Options{
		Format: trace.Format(f.Format), Name: f.Trace, Limit: f.Limit, Header: trace.Header(strings.ToLower(f.Header)),
		KeyColumn: f.KeyColumn, SizeColumn: f.SizeColumn, TimeColumn: f.TimeColumn, OpColumn: f.OpColumn, TTLColumn: f.TTLColumn,
	}
	switch {
	case slices.Contains([]string{"json", "table", "svg", "png"}, f.Format):
		return opts, fmt.Errorf("--format is the trace's, so it cannot be %s; for output see --json and --help", f.Format)
	case f.Separator == "tab" || f.Separator == `\t`:
		opts.Separator = '\t'
	case utf8.RuneCountInString(f.Separator) == 1:
		opts.Separator, _ = utf8.DecodeRuneInString(f.Separator)
	case f.Separator != "":
		return opts, fmt.Errorf("--separator is %q, not one character or tab", f.Separator)
	}
	units := map[string]time.Duration{"d": 24 * time.Hour, "s": time.Second, "ms": time.Millisecond, "us": time.Microsecond, "ns": 1}
	if opts.TimeUnit = units[f.TimeUnit]; opts.TimeUnit == 0 && f.TimeUnit != "" {
		return opts, fmt.Errorf("--time-unit is %q, not d, s, ms, us or ns", f.TimeUnit)
	}
	return opts, nil
}

func (f *traceFlags) namesWorkload() bool {
	pattern, _, _ := strings.Cut(f.Trace, ":")
	return trace.Pattern(strings.ToLower(pattern)).Valid()
}

func (f *traceFlags) generate() (trace.Source, error) {
	if *f != (traceFlags{Trace: f.Trace}) {
		return nil, fmt.Errorf("%s is generated, so flags for reading a file do not apply; give settings as in zipf:requests=1e6", f.Trace)
	}
	workload, err := trace.ParseWorkload(f.Trace)
	if err != nil {
		return nil, err
	}
	return trace.Generate(workload)
}

// describe says in a line how a trace was understood.
func describe(info trace.Info) string {
	if info.Layout == "" {
		return string(info.Format)
	}
	return string(info.Format) + ": " + info.Layout
}

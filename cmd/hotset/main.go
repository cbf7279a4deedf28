// Command hotset shows the cache at work, and tries it on your own traces.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"
)

type cli struct {
	Demo   demoCmd   `cmd:"" help:"Run a generated workload through L1, Redis and a slow origin."`
	Replay replayCmd `cmd:"" help:"Run a trace through L1, Redis and a slow origin."`
	Sim    simCmd    `cmd:"" help:"Compare eviction policies and sizes on a trace."`
	Tune   tuneCmd   `cmd:"" help:"Recommend a policy and a size for a trace."`
}

// streams are a command's standard input, output and error.
type streams struct {
	in       io.Reader
	out, err io.Writer
}

const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
)

func main() {
	logging.Disable() // go-redis would repeat errors that the commands report
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop) // a second Ctrl-C does not wait for the cleanup
	os.Exit(run(ctx, os.Args[1:], streams{os.Stdin, os.Stdout, os.Stderr}))
}

// run returns the exit status.
func run(ctx context.Context, args []string, std streams) int {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	helped := false
	parser := kong.Must(&cli{},
		kong.Name("hotset"),
		kong.Description("A two-tier cache for Go: see it work, and try it on your own traces."),
		kong.Writers(std.out, std.err),
		kong.Exit(func(int) { helped = true }),
		kong.BindTo(ctx, (*context.Context)(nil)),
	)
	command, err := parser.Parse(args)
	if helped {
		return 0
	}
	if err != nil {
		complain(std.err, fmt.Errorf("%w (see hotset --help)", err))
		return exitUsage
	}
	if err := command.Run(std); err != nil {
		if ctx.Err() == nil {
			complain(std.err, err)
			return exitFailure
		}
		// Errors that were joined have a line each. Only those that the interrupt did not cause are news.
		for line := range strings.SplitSeq(err.Error(), "\n") {
			if strings.HasSuffix(line, ctx.Err().Error()) || strings.HasSuffix(line, context.Cause(ctx).Error()) {
				line = "interrupted"
			}
			complain(std.err, errors.New(line))
		}
		return exitInterrupted
	}
	return 0
}

// credentials finds the user and password of a URL. Errors quote arguments, and a URL may have been
// given in the wrong place.
var credentials = regexp.MustCompile(`://.*@`)

func complain(w io.Writer, err error) {
	text := strings.ReplaceAll(err.Error(), ": hotset: ", ": ") // the library's errors name it too
	_, _ = fmt.Fprintln(w, "hotset:", credentials.ReplaceAllString(text, "://"))
}

func printJSON(w io.Writer, v any) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}

// Policy compares a policy of one's own, in policy.go, with the built-in ones.
//
//	go run ./examples/policy [TRACE]
package main

import (
	"context"
	"io"
	"log"
	"os"

	"github.com/hotset-cache/hotset/bench/sim"
	"github.com/hotset-cache/hotset/bench/trace"
)

func main() {
	tr, err := load(os.Args[1:])
	if err == nil {
		err = compare(context.Background(), tr, os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func compare(ctx context.Context, tr *trace.Trace, w io.Writer) error {
	report, err := sim.Run(ctx, tr, sim.Options{
		Policies: append(sim.DefaultPolicies(), sim.Policy{Name: "segmented", Custom: segmented{}}),
	})
	if err != nil {
		return err
	}
	return report.WriteTable(w)
}

// load reads the named trace, or generates popular keys mixed with scans.
func load(args []string) (*trace.Trace, error) {
	if len(args) > 0 {
		return trace.LoadFile(args[0], trace.Options{})
	}
	src, err := trace.Generate(trace.Workload{Pattern: trace.Scan, Keys: 10_000, Requests: 100_000, Period: 4000})
	if err != nil {
		return nil, err
	}
	return trace.Load(src)
}

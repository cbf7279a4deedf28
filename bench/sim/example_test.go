package sim_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/hotset-cache/hotset/bench/sim"
	"github.com/hotset-cache/hotset/bench/trace"
)

func ExampleRun() {
	ctx := context.Background()
	src, err := trace.Generate(trace.Workload{Pattern: trace.Loop, Keys: 100, Requests: 1000})
	if err != nil {
		log.Fatal(err)
	}
	tr, err := trace.Load(src)
	if err != nil {
		log.Fatal(err)
	}
	report, err := sim.Run(ctx, tr, sim.Options{
		Policies: []sim.Policy{{Name: "lru"}, {Name: "opt"}},
		Sizes:    []sim.Size{sim.Percent(50), sim.Entries(100)},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := report.WriteTable(os.Stdout); err != nil {
		log.Fatal(err)
	}
	// Output:
	// size                 50      100
	// of working set    50.0%   100.0%
	// hit ratio
	//   lru             0.00%   90.00%
	//   opt            45.00%   90.00%
}

func ExampleTune() {
	src, err := trace.Generate(trace.Workload{Pattern: trace.Loop, Keys: 100, Requests: 1000})
	if err != nil {
		log.Fatal(err)
	}
	tr, err := trace.Load(src)
	if err != nil {
		log.Fatal(err)
	}
	tuning, err := sim.Tune(context.Background(), tr, sim.TuneOptions{Target: 0.9})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tuning.Options)
	// Output:
	// engine.Options[string, []byte]{
	// 	MaxEntries: 100,
	// }
}

package bench_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hotset-cache/hotset/bench/sim"
	"github.com/hotset-cache/hotset/bench/trace"
)

// These benchmarks replay a trace and report its hit ratio as the metric hit-%.
// One operation is one whole replay, so -benchtime 1x is enough. The environment
// chooses what runs:
//
//	HOTSET_TRACE       a file by its absolute path, or a workload such as zipf:keys=1e5
//	HOTSET_FORMAT      the file's format, if its content does not tell
//	HOTSET_KEY_COLUMN  a CSV's key column, likewise
//	HOTSET_SIZES       as for hotset sim --size
//	HOTSET_POLICIES    as for hotset sim --policy

// BenchmarkHitRatio compares policies and sizes, as hotset sim does.
func BenchmarkHitRatio(b *testing.B) {
	sweepHitRatio(b, "1%,5%,20%", func(_ *trace.Trace, sizes []sim.Size) (s sim.Sweep) {
		for _, p := range sim.DefaultPolicies(sizes...) {
			s.Policies = append(s.Policies, p.String())
		}
		return s
	})
}

// BenchmarkTuning sweeps samples, log factor and decay time, as hotset tune does.
func BenchmarkTuning(b *testing.B) {
	sweepHitRatio(b, "10%", func(tr *trace.Trace, _ []sim.Size) sim.Sweep { return sim.TuningSweep(tr.Info().Times) })
}

// Unit metadata tells benchstat which way is better, and that one run is exact.
var declareHitRatio = sync.OnceFunc(func() { fmt.Println("Unit hit-% better=higher assume=exact") })

func sweepHitRatio(b *testing.B, defaultSizes string, grid func(*trace.Trace, []sim.Size) sim.Sweep) {
	declareHitRatio()
	name := cmp.Or(os.Getenv("HOTSET_TRACE"), "zipf:keys=5e4,requests=3e5")
	tr, err := loadHitRatioTrace(name)
	require.NoError(b, err, "HOTSET_TRACE; a relative path starts from the folder bench")
	sizes, err := sim.ParseSizes(cmp.Or(os.Getenv("HOTSET_SIZES"), defaultSizes))
	require.NoError(b, err, "HOTSET_SIZES")
	sweep := grid(tr, sizes)
	if list := os.Getenv("HOTSET_POLICIES"); list != "" {
		sweep.Policies = strings.Split(list, ",")
	}
	policies, err := sweep.Expand()
	require.NoError(b, err, "HOTSET_POLICIES")
	for _, size := range sizes {
		for _, p := range policies {
			b.Run(fmt.Sprintf("trace=%s/size=%v/policy=%v", filepath.Base(name), size, p), func(b *testing.B) {
				var report *sim.Report
				for b.Loop() {
					report, err = sim.Run(b.Context(), tr, sim.Options{Policies: []sim.Policy{p}, Sizes: []sim.Size{size}})
					require.NoError(b, err)
				}
				b.ReportMetric(100*report.Results[0].HitRatio, "hit-%")
				b.ReportMetric(float64(b.N)*float64(tr.Len())/b.Elapsed().Seconds(), "req/s")
			})
		}
	}
}

func loadHitRatioTrace(name string) (*trace.Trace, error) {
	if pattern, _, _ := strings.Cut(name, ":"); trace.Pattern(pattern).Valid() {
		workload, err := trace.ParseWorkload(name)
		if err != nil {
			return nil, err
		}
		src, err := trace.Generate(workload)
		if err != nil {
			return nil, err
		}
		return trace.Load(src)
	}
	return trace.LoadFile(name, trace.Options{Format: trace.Format(os.Getenv("HOTSET_FORMAT")), KeyColumn: os.Getenv("HOTSET_KEY_COLUMN")})
}

package trace_test

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotset-cache/hotset/bench/trace"
)

func generate(t *testing.T, spec string) []trace.Request {
	t.Helper()
	w, err := trace.ParseWorkload(spec)
	require.NoError(t, err)
	src, err := trace.Generate(w)
	require.NoError(t, err)
	all, err := drain(src)
	require.NoError(t, err)
	return all
}

func TestZipfFollowsItsLawOnBothSidesOfOne(t *testing.T) {
	const keys, requests = 50, 100_000
	for _, exponent := range []float64{0.1, 0.7, 0.99, 1, 1.5} {
		src, err := trace.Generate(trace.Workload{Keys: keys, Requests: requests, Exponent: exponent})
		require.NoError(t, err)
		all, err := drain(src)
		require.NoError(t, err)
		var counts [keys]float64
		for _, req := range all {
			counts[req.Key]++
		}
		var sum, chiSquare float64
		for rank := range counts {
			sum += math.Pow(float64(rank+1), -exponent)
		}
		for rank, count := range counts {
			expected := requests * math.Pow(float64(rank+1), -exponent) / sum
			chiSquare += (count - expected) * (count - expected) / expected
		}
		assert.Less(t, chiSquare, 85.4, "exponent %v", exponent) // 99.9% for 49 degrees of freedom
	}
}

func TestPatternsHaveTheirShapes(t *testing.T) {
	keys := func(spec string) (all []uint64) {
		for _, req := range generate(t, spec) {
			all = append(all, req.Key)
		}
		return all
	}
	assert.Equal(t, []uint64{0, 1, 2, 0, 1}, keys("loop:keys=3,requests=5"))
	assert.Equal(t, []uint64{0, 0, 1, 1, 2}, keys("shift:keys=1,requests=5,period=2"))
	assert.Equal(t, []uint64{0, 0, 0, 4, 0, 0, 0, 8}, keys("scan:keys=1,requests=8,period=4"))
	assert.Subset(t, keys("uniform:keys=4,requests=100"), []uint64{0, 1, 2, 3})
}

func TestAWorkloadRepeatsByItsSeedAndItsDescription(t *testing.T) {
	first := generate(t, "Shift:Requests=1e3,seed=7,maxsize=100")
	assert.NotEqual(t, first, generate(t, "shift:requests=1000,seed=8,maxsize=100"))
	src, err := trace.Generate(trace.Workload{Pattern: trace.Shift, Requests: 1000, Seed: 7, MaxSize: 100})
	require.NoError(t, err)
	assert.Equal(t, first, generate(t, src.Info().Layout))
}

func TestEachKeyKeepsOneSizeInRange(t *testing.T) {
	sizes, small := map[uint64]uint32{}, 0
	for _, req := range generate(t, "loop:keys=1000,requests=2000,minsize=10,maxsize=1000") {
		require.True(t, req.Size >= 10 && req.Size <= 1000 && (sizes[req.Key] == 0 || sizes[req.Key] == req.Size), req)
		if sizes[req.Key] = req.Size; req.Size < 100 {
			small++
		}
	}
	assert.InDelta(t, 1000, small, 100)
}

func TestBadWorkloadsAreRefused(t *testing.T) {
	for _, spec := range []string{"zip", "zipf:keys", "zipf:keys=0", "zipf:keys=1.5", "zipf:keys=1e30", "zipf:skew=1", "zipf:exponent=nan"} {
		_, err := trace.ParseWorkload(spec)
		assert.Error(t, err, spec)
	}
	for field, w := range map[string]trace.Workload{
		"Pattern": {Pattern: "x"}, "Keys": {Keys: -1}, "Exponent": {Exponent: math.NaN()}, "MinSize": {MinSize: 5},
	} {
		_, err := trace.Generate(w)
		assert.ErrorContains(t, err, field)
	}
}

func FuzzParseWorkload(f *testing.F) {
	f.Add("shift:keys=1e4,requests=50,exponent=0.8,period=3,minsize=1,maxsize=9,seed=0")
	f.Fuzz(func(t *testing.T, spec string) {
		w, err := trace.ParseWorkload(spec)
		if err != nil {
			return
		}
		w.Requests = 50
		if src, err := trace.Generate(w); err == nil {
			all, err := drain(src)
			require.NoError(t, err)
			require.Len(t, all, 50)
		}
	})
}

func TestAWorkloadPastTheLimitsIsRefusedBeforeItIsMade(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel() // stops a load that has begun
	for spec, want := range map[string]error{
		"uniform:keys=2e9,requests=2e9":          trace.ErrTooLarge,
		"shift:keys=10,period=10,requests=2e9":   trace.ErrTooLarge,
		"scan:keys=1e9,requests=2e9":             trace.ErrTooLarge,
		"uniform:keys=2e9,requests=1e9":          context.Canceled,
		"shift:keys=10,period=1000,requests=2e9": context.Canceled,
	} {
		w, err := trace.ParseWorkload(spec)
		require.NoError(t, err)
		src, err := trace.Generate(w)
		require.NoError(t, err)
		_, err = trace.LoadContext(ctx, src)
		assert.ErrorIs(t, err, want, spec)
	}
}

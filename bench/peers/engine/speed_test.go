package engine_test

import (
	"testing"

	"github.com/hotset-cache/hotset/bench/internal/workload"
)

// BenchmarkCore is the headline comparison.
func BenchmarkCore(b *testing.B) {
	for _, s := range workload.Core {
		workload.Compare(b, s, workload.StringKey, 1, everyone())
	}
}

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const output = `goos: linux
BenchmarkCore/reads/g=1/hotset-2   100   10.0 ns/op   90.0 hit-%   0 B/op
BenchmarkCore/reads/g=1/otter-coarse-2   100   50.0 ns/op   80.0 hit-%
BenchmarkCore/reads/g=1/otter-coarse-2   100   20.0 ns/op   70.0 hit-%
BenchmarkCore/writes/hotset   100   100 ns/op
BenchmarkCore/writes/otter-coarse   100   800 ns/op
PASS
`

func TestTablesHoldTheBestRoundsAsRatios(t *testing.T) {
	tables, err := parse(strings.NewReader(output))
	require.NoError(t, err)
	require.Len(t, tables, 2)
	require.Equal(t, `| Core, ns/op | hotset | otter-coarse |
| --- | --- | --- |
| reads/g=1 | 10.0 | 2.00x |
| writes | 100 | 8.00x |
| geometric mean |  | 4.00x |
`, tables[0].String())
	require.Contains(t, tables[1].String(), "| reads/g=1 | 90.0 | 80.0 |")

	file := filepath.Join(t.TempDir(), "chart.svg")
	require.NoError(t, tables[0].draw(file))
	svg, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Contains(t, string(svg), "otter-coarse")
}

func TestOutputWithoutResultsIsAnError(t *testing.T) {
	_, err := parse(strings.NewReader("PASS\n"))
	require.ErrorContains(t, err, "no benchmark")
}

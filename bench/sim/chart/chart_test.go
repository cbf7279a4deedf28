package chart_test

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"image/png"
	"io"
	"log"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotset-cache/hotset/bench/sim"
	"github.com/hotset-cache/hotset/bench/sim/chart"
)

func ExampleWrite() {
	report := &sim.Report{Results: []sim.Result{ // as sim.Run returns it
		{Policy: "lru", Size: 100, Unit: sim.InEntries, HitRatio: 0.4},
		{Policy: "lru", Size: 1000, Unit: sim.InEntries, HitRatio: 0.7},
	}}
	var file bytes.Buffer
	if err := chart.Write(&file, chart.PNG, "Product pages", report); err != nil {
		log.Fatal(err)
	}
	image, err := png.Decode(&file)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(image.Bounds().Size())
	// Output: (1280,760)
}

func labels(t *testing.T, title string, results ...sim.Result) []string {
	t.Helper()
	var file bytes.Buffer
	require.NoError(t, chart.Write(&file, chart.SVG, title, &sim.Report{Results: results}))
	var svg struct {
		Texts []string `xml:"g>text"`
	}
	require.NoError(t, xml.Unmarshal(file.Bytes(), &svg))
	return svg.Texts
}

func TestAChartShowsMissRatiosAndKeepsTextAsText(t *testing.T) {
	const title, name = `<script>alert("&")</script>`, "a<b"
	got := labels(t, title+"\x01",
		sim.Result{Policy: name, Size: 1e6, Unit: sim.InBytes, HitRatio: 0.7}, sim.Result{Policy: name, Size: 1e7, Unit: sim.InBytes, HitRatio: 0.9})
	assert.Subset(t, got, []string{title, name, "1 MB", "10 MB", "10%", "30%", "cache size (bytes)"})
	assert.NotContains(t, got, "70%")
}

func TestOnePointIsEnough(t *testing.T) {
	for _, ratio := range []float64{0, 0.5, 1} {
		assert.Contains(t, labels(t, "", sim.Result{Policy: "lru", Size: 37, Unit: sim.InEntries, HitRatio: ratio}), "37")
	}
}

func TestWhatCannotBeDrawnIsRefused(t *testing.T) {
	mixed := &sim.Report{Results: []sim.Result{{Size: 1, Unit: sim.InBytes}, {Size: 1, Unit: sim.InEntries}}}
	require.ErrorContains(t, chart.Write(io.Discard, chart.SVG, "", mixed), "entries and in bytes")
	require.ErrorContains(t, chart.Write(io.Discard, chart.SVG, "", &sim.Report{}), "no results")
	require.ErrorContains(t, chart.Write(io.Discard, "gif", "", mixed), "svg or png")
}

func TestALongTitleIsWrappedAndThenCut(t *testing.T) {
	point := sim.Result{Policy: "lru", Size: 37, Unit: sim.InEntries}
	title := strings.TrimSpace(strings.Repeat("many words ", 12))
	got := labels(t, title, point)
	assert.Equal(t, title, got[0]+" "+got[1])
	assert.Regexp(t, `^x{50,99}…$`, labels(t, strings.Repeat("x", 100_000), point)[2])
}

// Package prom exports hotset's statistics to Prometheus.
//
// Each function returns a collector to register. A scrape reads a snapshot and
// never touches the network. docs/metrics.md lists the metrics.
package prom

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
)

// A collector turns each snapshot of one object into metrics.
type collector[S any] struct {
	prefix   string
	owner    prometheus.Labels
	snapshot func() S
	metrics  []metric[S]
}

type metric[S any] struct {
	desc *prometheus.Desc
	send func(S, chan<- prometheus.Metric)
}

// newCollector names its metrics hotset_<kind>_..., and labels them <kind>="<name>".
func newCollector[S any](kind, name string, snapshot func() S) *collector[S] {
	return &collector[S]{prefix: "hotset_" + kind + "_", owner: prometheus.Labels{kind: label(name)}, snapshot: snapshot}
}

func (c *collector[S]) Describe(out chan<- *prometheus.Desc) {
	for _, m := range c.metrics {
		out <- m.desc
	}
}

func (c *collector[S]) Collect(out chan<- prometheus.Metric) {
	s := c.snapshot()
	for _, m := range c.metrics {
		m.send(s, out)
	}
}

func (c *collector[S]) desc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(c.prefix+name, help, labels, c.owner)
}

// one adds a metric with one series.
func (c *collector[S]) one(name, help string, value func(S) float64) {
	desc := c.desc(name, help)
	c.metrics = append(c.metrics, metric[S]{desc, func(s S, out chan<- prometheus.Metric) {
		out <- prometheus.MustNewConstMetric(desc, kindOf(name), value(s))
	}})
}

// series holds a count for each value of a label.
type series = map[string]uint64

// by adds a metric with a series for each value of a label.
func (c *collector[S]) by(name, by, help string, values func(S) series) {
	desc := c.desc(name, help, by)
	c.metrics = append(c.metrics, metric[S]{desc, func(s S, out chan<- prometheus.Metric) {
		for text, n := range values(s) {
			out <- prometheus.MustNewConstMetric(desc, kindOf(name), float64(n), label(text))
		}
	}})
}

func kindOf(name string) prometheus.ValueType {
	if strings.HasSuffix(name, "_total") {
		return prometheus.CounterValue
	}
	return prometheus.GaugeValue
}

func oneIf(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}

// maxLabel is the most bytes of a name or key that a label shows.
const maxLabel = 200

// label returns text as a label's value. Bytes that are not UTF-8 would fail
// the whole scrape, and so would two texts with one label. Such text, and any
// that could be taken for it, becomes a Go string literal.
func label(text string) string {
	switch {
	case len(text) > maxLabel:
		sum := sha256.Sum256([]byte(text))
		return fmt.Sprintf("%q...%x", text[:maxLabel], sum[:16])
	case !utf8.ValidString(text) || strings.HasPrefix(text, `"`):
		return strconv.Quote(text)
	}
	return text
}

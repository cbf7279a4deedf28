package prom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/hotset-cache/hotset/feature"
)

// Stream returns the collector of what this instance does with a stream, labelled with its Name.
func Stream(stream interface{ Stats() feature.StreamStats }) prometheus.Collector {
	type stats = feature.StreamStats
	c := newCollector("stream", stream.Stats().Name, stream.Stats)
	c.one("appended_total", "Events added.",
		func(s stats) float64 { return float64(s.Appended) })
	c.one("refused_total", "Appends that found the stream full.",
		func(s stats) float64 { return float64(s.Refused) })
	c.by("deliveries_total", "result", "Events given to a handler.",
		func(s stats) series { return series{"handled": s.Handled, "failed": s.Failed} })
	c.one("redeliveries_total", "Deliveries after a failure or a consumer's death.",
		func(s stats) float64 { return float64(s.Redelivered) })
	c.one("rejected_total", "Events moved to a Rejected stream.",
		func(s stats) float64 { return float64(s.Rejected) })
	c.one("lost_total", "Events that another program removed before they were acknowledged.",
		func(s stats) float64 { return float64(s.Lost) })
	c.one("resets_total", "Times that Redis had lost a group or the stream.",
		func(s stats) float64 { return float64(s.Resets) })
	c.one("events", "Events in the stream, as a consumer last saw it.",
		func(s stats) float64 { return float64(s.Len) })
	c.one("lag_seconds", "Age of the oldest event that some group has not acknowledged, as a consumer last saw it.",
		func(s stats) float64 { return s.Lag.Seconds() })
	return c
}

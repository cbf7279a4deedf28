package prom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/hotset-cache/hotset/engine"
)

// Engine returns the collector of an in-process cache. Reads and loads stay at
// zero unless the cache was made with Options.Stats.
func Engine[K comparable, V any](name string, cache *engine.Cache[K, V]) prometheus.Collector {
	type stats = engine.Stats
	c := newCollector("engine", name, cache.Stats)
	c.by("reads_total", "result", "Keys read.",
		func(s stats) series { return series{"hit": s.Hits, "miss": s.Misses} })
	c.one("loads_total", "Finished runs of a loader.",
		func(s stats) float64 { return float64(s.Loads) })
	c.one("load_errors_total", "Failed runs of a loader.",
		func(s stats) float64 { return float64(s.LoadErrors) })
	c.by("removals_total", "cause", "Entries that the cache itself removed.",
		func(s stats) series { return series{"evicted": s.Evicted, "expired": s.Expired} })
	c.one("entries", "Entries held.",
		func(stats) float64 { return float64(cache.Len()) })
	c.one("cost", "Total cost of the entries held.",
		func(stats) float64 { return float64(cache.Cost()) })
	return c
}

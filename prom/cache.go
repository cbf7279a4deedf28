package prom

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hotset-cache/hotset/tiered"
)

// A Source is a tiered.Cache, or feature's Profiles, Rankings, Sets or Counters.
type Source interface{ Stats() tiered.Stats }

// Cache returns the collector of a two-tier cache, labelled with its Name. It
// exports no key; see [Keys].
func Cache(cache Source) prometheus.Collector {
	type stats = tiered.Stats
	c := newCollector("cache", cache.Stats().Name, cache.Stats)
	c.by("reads_total", "result", "Keys read, by the tier that answered.",
		func(s stats) series { return series{"l1": s.L1Hits, "l2": s.L2Hits, "miss": s.Misses} })
	c.one("stale_hits_total", "Misses that StaleIfError answered.",
		func(s stats) float64 { return float64(s.StaleHits) })
	c.one("loads_total", "Keys given to the loader.",
		func(s stats) float64 { return float64(s.Loads) })
	c.one("load_errors_total", "Keys for which the loader failed.",
		func(s stats) float64 { return float64(s.LoadErrors) })

	c.one("entries", "Values in L1.",
		func(s stats) float64 { return float64(s.Entries) })
	c.one("bytes", "Estimated memory of L1, if it is bounded by bytes.",
		func(s stats) float64 { return float64(s.Bytes) })
	c.by("removals_total", "cause", "Values that left L1.", func(s stats) series {
		return series{"evicted": s.Evicted, "expired": s.Expired, "invalidated": s.Invalidated}
	})

	c.by("link", "state", "1 for the present state of the connections on which notices arrive.", func(s stats) series {
		states := series{string(tiered.LinkUp): 0, string(tiered.LinkDown): 0, string(tiered.LinkNone): 0}
		states[string(s.Link)] = 1
		return states
	})
	c.one("notices_total", "Keys that Redis has reported as changed.",
		func(s stats) float64 { return float64(s.Notices) })
	c.one("resets_total", "Times that all of L1 lost its trust.",
		func(s stats) float64 { return float64(s.Resets) })
	c.one("pending_deletes", "Failed deletes that wait to be replayed.",
		func(s stats) float64 { return float64(s.PendingDeletes) })
	c.one("lost_deletes_total", "Failed deletes that there was no room to remember.",
		func(s stats) float64 { return float64(s.LostDeletes) })

	c.one("big_values_total", "Reads and writes of big values and collections.",
		func(s stats) float64 { return float64(s.BigValues) })
	c.one("biggest_size", "Bytes of the largest big value, or members of the largest big collection.",
		func(s stats) float64 { return float64(s.BiggestSize) })
	c.by("hot_reads", "rank", "Recent reads of the hottest keys, estimated, and halved every minute.", func(s stats) series {
		reads := series{}
		for i, hot := range s.HotKeys {
			reads[strconv.Itoa(i+1)] = hot.Reads
		}
		return reads
	})
	return c
}

// Keys returns the collector that names a cache's hottest keys and its biggest.
// It is not for keys that are secret, such as tokens, and each key that it ever
// names is a new series for Prometheus to store.
func Keys(cache Source) prometheus.Collector {
	c := newCollector("cache", cache.Stats().Name, cache.Stats)
	c.by("key_reads", "key", "Recent reads of a hot key, estimated, and halved every minute.", func(s tiered.Stats) series {
		reads := series{}
		for _, hot := range s.HotKeys {
			reads[hot.Key] = hot.Reads
		}
		return reads
	})
	c.by("key_size", "key", "Bytes of the largest big value, or members of the largest big collection.", func(s tiered.Stats) series {
		if s.BiggestKey == "" {
			return nil
		}
		return series{s.BiggestKey: uint64(s.BiggestSize)}
	})
	return c
}

// Redis returns the collector of hotset's traffic on the go-redis client that
// cache uses. Caches share their client's round trips, so register one for
// each client, not for each cache.
func Redis(name string, cache Source) prometheus.Collector {
	type stats = tiered.RedisStats
	c := newCollector("redis", name, func() stats { return cache.Stats().Redis })
	c.one("commands_total", "Commands sent.",
		func(s stats) float64 { return float64(s.Commands) })
	c.one("failures_total", "Round trips without an answer.",
		func(s stats) float64 { return float64(s.Failures) })
	c.one("breaker_open", "1 while calls to some node fail without trying.",
		func(s stats) float64 { return oneIf(s.BreakerOpen) })

	desc := c.desc("round_trip_seconds", "Duration of answered round trips.")
	c.metrics = append(c.metrics, metric[stats]{desc, func(s stats, out chan<- prometheus.Metric) {
		buckets := make(map[float64]uint64, len(s.Latency))
		for _, bucket := range s.Latency {
			buckets[bucket.UpTo.Seconds()] = bucket.Count
		}
		out <- prometheus.MustNewConstHistogram(desc, s.RoundTrips-s.Failures, s.Time.Seconds(), buckets)
	}})
	return c
}

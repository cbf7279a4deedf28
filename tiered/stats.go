package tiered

import "github.com/hotset-cache/hotset/internal/tier"

type (
	// Stats is a snapshot of one cache: hits per tier, loads, what left L1 and
	// why, the link, big values, hot keys and Redis's latency. docs/tiered.md
	// describes each field.
	Stats = tier.Stats
	// RedisStats describes the traffic of all of hotset that has the same go-redis
	// client, MaxElements and MaxCommands.
	RedisStats = tier.RedisStats
	// A LatencyBucket counts the round trips that took UpTo or less.
	LatencyBucket = tier.LatencyBucket
	// A HotKey is a Redis key and an estimate of its recent reads.
	HotKey = tier.HotKey
	// Link is the state of the connections on which notices arrive.
	Link = tier.Link
)

// The states of a Link.
const (
	LinkUp   = tier.LinkUp
	LinkDown = tier.LinkDown
	LinkNone = tier.LinkNone // SyncExpiry has no link
)

// Stats returns a snapshot. It does not touch the network.
func (c *Cache[K, V]) Stats() Stats { return c.tier.Stats() }

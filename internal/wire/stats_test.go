package wire

import (
	"io"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStatsDescribeAnsweredRoundTrips(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{})
	defer rdb.Close()
	c, err := New(rdb, Options{})
	require.NoError(t, err)
	for range 98 {
		c.meter.record(2, 100*time.Microsecond, nil)
	}
	c.meter.record(1, time.Second, nil)
	c.meter.record(1, time.Hour, nil)
	c.meter.record(1, time.Microsecond, io.EOF)

	s := c.Stats()
	assert.Equal(t, []uint64{101, 199, 1}, []uint64{s.Pipelines, s.Commands, s.Failures})
	assert.InDelta(t, 110*time.Microsecond, s.P50, float64(10*time.Microsecond))
	assert.InDelta(t, 1100*time.Millisecond, s.P99, float64(100*time.Millisecond))
	assert.Equal(t, []LatencyBucket{{1 << 16, 0}, {1 << 17, 98}}, s.Latency[2:4])
	assert.Equal(t, LatencyBucket{1 << 33, 99}, s.Latency[len(s.Latency)-1])
}

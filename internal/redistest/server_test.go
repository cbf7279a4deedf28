package redistest_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/hotset-cache/hotset/internal/redistest"
)

func TestRestartKeepsTheAddressAndLosesTheData(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	rdb := s.Client()
	require.NoError(t, rdb.Set(t.Context(), "k", "v", 0).Err())
	s.Pause()
	s.Resume()
	s.Restart()
	require.ErrorIs(t, rdb.Get(t.Context(), "k").Err(), redis.Nil)
}

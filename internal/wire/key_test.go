package wire_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotset-cache/hotset/internal/wire"
)

func TestKeysAreTextOrDecimal(t *testing.T) {
	type id string
	assert.Equal(t, "p:a b", wire.FormatKey("p:", id("a b")))
	assert.Equal(t, "p:-9223372036854775808", wire.FormatKey("p:", int64(math.MinInt64)))
	assert.Equal(t, "p:18446744073709551615", wire.FormatKey("p:", uint64(math.MaxUint64)))
	assert.Equal(t, "p:3", wire.FormatKey("p:", time.March), "not its String")
}

func FuzzParseKeyIsTheInverseOfFormatKey(f *testing.F) {
	for _, s := range []string{"", "-", "0", "-0", "7", "007", "+7", "-7", "-07", "128", "1_0", "18446744073709551616"} {
		f.Add(s, int64(len(s))-2)
	}
	f.Fuzz(func(t *testing.T, s string, n int64) {
		inverse(t, s, s)
		inverse(t, s, n)
		inverse(t, s, int8(n))
		inverse(t, s, uint64(n))
	})
}

func inverse[K wire.Key](t *testing.T, s string, k K) {
	t.Helper()
	if parsed, ok := wire.ParseKey[K](s); ok {
		require.Equal(t, s, wire.FormatKey("", parsed))
	}
	parsed, ok := wire.ParseKey[K](wire.FormatKey("", k))
	require.True(t, ok)
	require.Equal(t, k, parsed)
}

func TestReservedNamesAreRefused(t *testing.T) {
	for _, name := range []string{"", "hotset", "hotset:x"} {
		require.ErrorContains(t, wire.CheckName(name), "Name")
	}
	for _, name := range []string{"hotset2", "hot", "shop:hotset", "a*"} {
		require.NoError(t, wire.CheckName(name))
	}
}

package redistest

import (
	"os/exec"
	"testing"
)

func localRedis(t testing.TB) string {
	t.Helper()
	path, err := exec.LookPath("redis-server")
	must(t, err)
	return path
}

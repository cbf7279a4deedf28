//go:build mutants

package tiered_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestChaosCatchesMutants builds the cache without one of its defences, and
// requires the chaos test to find a stale read. The source files stay as they are.
func TestChaosCatchesMutants(t *testing.T) {
	for name, m := range map[string]struct{ file, old, new string }{
		"no fence":     {"../internal/tier/flight.go", "if f := s.flights[k]; f != nil {", "if f := s.flights[k]; false {"},
		"no lease":     {"scripts.go", "if v ~= LEASE .. ARGV[1] and not starts(REFRESH .. ARGV[1]) then return 0 end", ""},
		"no heartbeat": {"../internal/notice/notice.go", "l.clock.After(lag - lag/20)", "int64(clock.Never)"},
	} {
		t.Run(name, func(t *testing.T) {
			path, err := filepath.Abs(m.file)
			require.NoError(t, err)
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), m.old), "%s has changed: find the defence again", m.file)

			mutant, overlay := filepath.Join(t.TempDir(), "mutant.go"), filepath.Join(t.TempDir(), "overlay.json")
			require.NoError(t, os.WriteFile(mutant, []byte(strings.Replace(string(source), m.old, m.new, 1)), 0o600))
			replace, err := json.Marshal(map[string]map[string]string{"Replace": {path: mutant}})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(overlay, replace, 0o600))

			chaos := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-count=1", "-run", "^TestChaosOnOneServer$")
			chaos.Env = append(os.Environ(), "HOTSET_CHAOS=30s") // it ends at the first wrong read
			output, _ := chaos.CombinedOutput()
			caught := regexp.MustCompile(`instance \d.*stale read.*`).Find(output)
			require.NotNil(t, caught, "the mutant survived:\n%s", output)
			t.Logf("%s", caught)
		})
	}
}

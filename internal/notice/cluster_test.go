package notice

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func FuzzCoversAll(f *testing.F) {
	node := func(id, flags, slots string) string {
		return id + " h:1@2 " + flags + " - 0 0 1 connected " + slots + "\n"
	}
	a, b := node("a", "myself,master", "0-9"), node("b", "myself,master", "10-16383")
	for view, want := range map[string]bool{
		a + node("b", "master", "10-16383"):        true,
		a + node("c", "master,fail", ""):           true,
		a + node("c", "slave", ""):                 true,
		node("a", "myself,master", "0-9 [3->-b]"):  true,
		node("a", "myself,master", "0-9 [3->-c]"):  false,
		a + node("c", "master", "10-16383"):        false,
		node("a", "myself,slave", ""):              false,
		node("a", "master,fail?", "0-9") + "junk ": false,
	} {
		assert.Equal(f, want, coversAll([]string{view, b}), view)
		f.Add(view)
	}
	f.Fuzz(func(t *testing.T, view string) {
		if !strings.Contains(view, "stranger") {
			assert.False(t, coversAll([]string{view, node("stranger", "master", "1")}), "a slot with no link")
		}
	})
}

package tier

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestABacklogIsBoundedByKeysAndByBytes(t *testing.T) {
	b := backlog[int]{spawn: func(func()) bool { return true }}
	b.add(make([]int, 1<<20), 0)
	b.add([]int{1}, 0)
	assert.Len(t, b.take(), 1<<18)

	for i := range 100 {
		b.add([]int{i}, 16<<20)
	}
	assert.Equal(t, []int{0, 1, 2}, b.take())
}

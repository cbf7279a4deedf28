package feature

import (
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/hotset-cache/hotset/internal/tier"
	"github.com/hotset-cache/hotset/internal/wire"
)

// indexAbove is the number of members up to which a scan is as quick as a map.
const indexAbove = 16

// A view is what L1 holds of a ranking or a set: all of it, the top of a
// ranking, or only the size of a set. Apart from asks it never changes. Its
// capitalized fields count towards MaxBytes.
type view[M Key] struct {
	Members []M // a ranking's from the highest score, a set's in ascending order
	Scores  []float64
	Index   map[M]int32 // into Members

	size  int
	whole bool
	asks  atomic.Int64 // questions that it could not answer
}

// find returns the place of member in Members, or -1.
func (v *view[M]) find(member M) int {
	if v.Index == nil {
		return slices.Index(v.Members, member)
	}
	if i, ok := v.Index[member]; ok {
		return int(i)
	}
	return -1
}

// covers reports whether v holds the first n members, or all there are.
func (v *view[M]) covers(n int) bool { return v.whole || len(v.Members) >= n }

// reply finishes v, which was read from a key with pttl left.
func (v *view[M]) reply(pttl int64) tier.Reply[*view[M]] {
	if v.size == 0 {
		return tier.Reply[*view[M]]{State: tier.Missing}
	}
	if len(v.Members) > indexAbove {
		v.Index = make(map[M]int32, len(v.Members))
		for i, m := range v.Members {
			v.Index[m] = int32(i)
		}
	}
	return tier.Reply[*view[M]]{State: tier.Found, Value: v, Size: v.size, Big: v.size > bigCollection, TTL: lifeOf(pttl)}
}

func parseMember[M Key](text string) (M, error) {
	m, ok := wire.ParseKey[M](text)
	if !ok {
		return m, damaged(fmt.Errorf("a member is no %s in plain decimal", reflect.TypeFor[M]()))
	}
	return m, nil
}

func parseMembers[M Key](texts []string) (members []M, err error) {
	if same, ok := any(texts).([]M); ok {
		return same, nil
	}
	members = make([]M, len(texts))
	for i, text := range texts {
		if members[i], err = parseMember[M](text); err != nil {
			return nil, err
		}
	}
	return members, nil
}

func memberText[M Key](m M) string { return wire.FormatKey("", m) }

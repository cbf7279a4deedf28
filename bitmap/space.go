package bitmap

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
)

// A space numbers the users of one shard while a cohort is worked out. Over one
// set of records the numbers are its ordinals. Over several, whose ordinals have
// nothing in common, they are places in a list of all their users.
type space struct {
	stores []*store
	views  []*view

	// Only over several:
	tags   []tag
	mapped [][]uint32 // by store and ordinal: the number plus 1, or 0 for nobody
}

func (s *store) sameRecords(o *store) bool { return s.name == o.name && s.wire == o.wire }

func joinStores(stores []*store, more ...*store) []*store {
	for _, s := range more {
		if !slices.ContainsFunc(stores, s.sameRecords) {
			stores = append(slices.Clip(stores), s)
		}
	}
	return stores
}

func newSpace(ctx context.Context, shard int, stores []*store) (*space, error) {
	sp := &space{stores: stores}
	for _, s := range stores {
		sp.views = append(sp.views, &view{shard: &s.shards[shard]})
	}
	if len(stores) < 2 {
		return sp, nil
	}
	var numbers map[tag]uint32
	for _, v := range sp.views {
		tags, err := v.tags(ctx)
		if err != nil {
			return nil, err
		}
		if numbers == nil {
			numbers = make(map[tag]uint32, len(tags))
		}
		mapped := make([]uint32, len(tags))
		for ordinal, t := range tags {
			if t == "" {
				continue
			}
			n, ok := numbers[t]
			if !ok {
				n = uint32(len(sp.tags))
				numbers[t], sp.tags = n, append(sp.tags, t)
			}
			mapped[ordinal] = n + 1
		}
		sp.mapped = append(sp.mapped, mapped)
	}
	return sp, nil
}

func (sp *space) view(s *store) *view { return sp.views[slices.IndexFunc(sp.stores, s.sameRecords)] }

// adopt turns ordinals of s into numbers of the space.
func (sp *space) adopt(s *store, ordinals *roaring.Bitmap) *roaring.Bitmap {
	if sp.mapped == nil {
		return ordinals
	}
	mapped := sp.mapped[slices.IndexFunc(sp.stores, s.sameRecords)]
	words := make([]uint64, len(sp.tags)/64+1)
	ordinals.Iterate(func(ordinal uint32) bool {
		// Users who came after the dictionary was read are left out.
		if int(ordinal) < len(mapped) && mapped[ordinal] > 0 {
			n := mapped[ordinal] - 1
			words[n/64] |= 1 << (n % 64)
		}
		return true
	})
	return roaring.FromDense(words, true)
}

// members returns the tags of users, less any who were erased meanwhile.
func (sp *space) members(ctx context.Context, users *roaring.Bitmap) ([]tag, error) {
	if users.IsEmpty() {
		return nil, nil
	}
	members := make([]tag, 0, users.GetCardinality())
	if sp.mapped != nil {
		users.Iterate(func(n uint32) bool {
			members = append(members, sp.tags[n])
			return true
		})
		return members, nil
	}
	wanted := users.ToDense()
	err := sp.views[0].walk(ctx, func(entries []entry) {
		for _, e := range entries {
			if word, bit := int(e.ordinal/64), uint64(1)<<(e.ordinal%64); word < len(wanted) && wanted[word]&bit != 0 {
				wanted[word] &^= bit // the walk may meet it again
				members = append(members, e.tag)
			}
		}
	}, nil)
	return members, err
}

package main

import (
	"context"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/hotset-cache/hotset/feature"
)

const sampleUsers, sampleItems = 10_000, 1000

// addSamples makes up users 1 to 10,000, each with ten views, and a stock of item1 to item1000.
func (s *service) addSamples(ctx context.Context) error {
	if _, err := s.origin.db.Exec(ctx, `
		INSERT INTO profiles
		SELECT n, 'user' || n, (ARRAY['Lagos', 'Lima', 'Oslo', 'Pune'])[1 + n % 4], 18 + n % 60, n % 7 = 0, n % 500 * 1.25
		FROM generate_series(1, $1::int) AS n`, sampleUsers); err != nil {
		return err
	}
	item := func(n int) string { return "item" + strconv.Itoa(1+n%sampleItems) }
	var group errgroup.Group
	group.SetLimit(500)
	for n := range sampleItems {
		group.Go(func() error { return s.stock.Set(ctx, item(n), 100) })
	}
	for user := 1; user <= sampleUsers; user++ {
		views := make([]feature.Entry[string], 10)
		for i := range views {
			views[i] = feature.Entry[string]{Member: item(user*7 + i*31), Score: float64(i)}
		}
		group.Go(func() error { return s.recent.AddMany(ctx, int64(user), views) })
	}
	return group.Wait()
}

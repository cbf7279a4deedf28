package feature_test

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/feature"
	"github.com/hotset-cache/hotset/tiered"
)

// The origin's change events become cache deletes.
func ExampleStream() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	ctx, stop := context.WithCancel(context.Background())

	table := map[int64]string{42: "Oslo"}
	cities, err := tiered.New(ctx, tiered.Options[int64, string]{
		Name: "user:city", Redis: rdb, TTL: time.Hour,
		Sync: tiered.SyncExpiry, // miniredis has no tracking
		Load: func(_ context.Context, id int64) (string, error) { return table[id], nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer cities.Close()

	changes, err := feature.NewStream(feature.StreamOptions{Name: "changes:user", Redis: rdb})
	if err != nil {
		log.Fatal(err)
	}
	// On every instance.
	var consumer sync.WaitGroup
	consumer.Go(func() {
		err := changes.Consume(ctx, "cache", feature.DeleteOnEvent("id", cities.Delete))
		if ctx.Err() == nil {
			log.Fatal(err)
		}
	})
	defer consumer.Wait()
	defer stop()
	fmt.Println(cities.Get(ctx, 42))

	table[42] = "Lima"
	// After the origin has committed.
	if _, err := changes.Append(ctx, map[string]string{"id": "42"}); err != nil {
		log.Print(err)
	}

	for changes.Stats().Handled == 0 {
		time.Sleep(time.Millisecond)
	}
	fmt.Println(cities.Get(ctx, 42))
	// Output:
	// Oslo <nil>
	// Lima <nil>
}

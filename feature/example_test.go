package feature_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/feature"
)

// embeddedRedis stands in for a real server. It announces no writes, so the examples set SyncExpiry.
func embeddedRedis() (rdb *redis.Client, stop func()) {
	server, err := miniredis.Run()
	must(err)
	rdb = redis.NewClient(&redis.Options{Addr: server.Addr()})
	return rdb, func() {
		must(rdb.Close())
		server.Close()
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

type Profile struct {
	Age   int      `redis:"age"`
	City  string   `redis:"city"`
	VIP   bool     `redis:"vip"`
	Churn *float64 `redis:"churn"` // optional
}

func ExampleProfiles() {
	ctx := context.Background()
	rdb, stop := embeddedRedis()
	defer stop()

	profiles, err := feature.NewProfiles(ctx, feature.ProfileOptions[int64, Profile]{
		Name: "user:profile", Redis: rdb, TTL: 24 * time.Hour,
		Sync: feature.SyncExpiry, // for miniredis; leave it out on a real server
	})
	must(err)
	defer profiles.Close()

	// What a Python job writes.
	must(rdb.HSet(ctx, "user:profile:42", "age", "28.0", "city", "Lyon", "vip", "True").Err())

	p, err := profiles.Get(ctx, 42)
	must(err)
	fmt.Println(p.Age, p.City, p.VIP) // 28 Lyon true

	must(profiles.SetFields(ctx, 42, Profile{City: "Paris"}, "city"))
	age, err := profiles.Increment(ctx, 42, "age", 1)
	must(err)
	fmt.Println(age) // 29
	// Output:
	// 28 Lyon true
	// 29
}

func ExampleProfileOptions() {
	ctx := context.Background()
	rdb, stop := embeddedRedis()
	defer stop()

	profiles, err := feature.NewProfiles(ctx, feature.ProfileOptions[int64, Profile]{
		Name: "user:profile", Redis: rdb, TTL: time.Hour, Sync: feature.SyncExpiry,
		Load: func(_ context.Context, id int64) (Profile, error) {
			if id != 42 {
				return Profile{}, feature.ErrNotFound
			}
			return Profile{Age: 28, City: "Lyon"}, nil // from the database
		},
	})
	must(err)
	defer profiles.Close()

	must(profiles.SetFields(ctx, 42, Profile{VIP: true}, "vip")) // loads the rest first
	p, err := profiles.Get(ctx, 42)
	fmt.Println(p.Age, p.VIP, err)
	fmt.Println(profiles.SetFields(ctx, 7, Profile{VIP: true}, "vip"))
	// Output:
	// 28 true <nil>
	// hotset: not found
}

func ExampleRankings() {
	ctx := context.Background()
	rdb, stop := embeddedRedis()
	defer stop()

	viewed, err := feature.NewRankings[int64, string](ctx, feature.RankingOptions{
		Name: "user:viewed", Redis: rdb, TTL: 30 * 24 * time.Hour, Sync: feature.SyncExpiry,
		Keep: 100, // the last 100 items viewed
	})
	must(err)
	defer viewed.Close()

	now := time.Now().UnixMilli()
	for i, item := range []string{"lamp", "desk", "chair", "lamp"} {
		must(viewed.Add(ctx, 42, item, float64(now+int64(i))))
	}
	latest, err := viewed.Top(ctx, 42, 2)
	must(err)
	fmt.Println(latest[0].Member, latest[1].Member)
	// Output: lamp chair
}

func ExampleRankings_Rank() {
	ctx := context.Background()
	rdb, stop := embeddedRedis()
	defer stop()

	boards, err := feature.NewRankings[string, int64](ctx, feature.RankingOptions{
		Name: "board", Redis: rdb, TTL: 48 * time.Hour, RefreshEvery: time.Second,
	})
	must(err)
	defer boards.Close()

	must(boards.Add(ctx, "today", 7, 120))
	_, err = boards.Increment(ctx, "today", 42, 95)
	must(err)
	fmt.Println(boards.Rank(ctx, "today", 42))
	// Output: 1 95 <nil>
}

func ExampleSets() {
	ctx := context.Background()
	rdb, stop := embeddedRedis()
	defer stop()

	tags, err := feature.NewSets[int64, string](ctx, feature.Options{
		Name: "user:tags", Redis: rdb, TTL: 24 * time.Hour, Sync: feature.SyncExpiry,
	})
	must(err)
	defer tags.Close()

	must(tags.Add(ctx, 42, "jazz", "cycling", "tea"))
	must(tags.Add(ctx, 7, "tea", "jazz", "chess"))
	fmt.Println(tags.Contains(ctx, 42, "chess")) // false <nil>
	fmt.Println(tags.Intersection(ctx, 42, 7))   // [jazz tea] <nil>
	// Output:
	// false <nil>
	// [jazz tea] <nil>
}

func ExampleCounters_Take() {
	ctx := context.Background()
	rdb, stop := embeddedRedis()
	defer stop()

	stock, err := feature.NewCounters[string](ctx, feature.Options{
		Name: "stock", Redis: rdb, TTL: feature.Forever, Sync: feature.SyncExpiry,
	})
	must(err)
	defer stock.Close()
	must(stock.Set(ctx, "lamp", 3))

	for range 2 {
		switch left, err := stock.Take(ctx, "lamp", 2); {
		case err == nil:
			fmt.Println("sold;", left, "left")
		case errors.Is(err, feature.ErrInsufficient):
			fmt.Println("only", left, "left")
		case errors.Is(err, feature.ErrOutcomeUnknown):
			fmt.Println("perhaps taken: record it, and do not try again")
		default: // ErrNotFound, ErrUnavailable: nothing was taken
			fmt.Println(err)
		}
	}
	// Output:
	// sold; 1 left
	// only 1 left
}

func ExampleFetch() {
	ctx := context.Background()
	rdb, stop := embeddedRedis()
	defer stop()
	profiles, err := feature.NewProfiles(ctx, feature.ProfileOptions[int64, Profile]{
		Name: "user:profile", Redis: rdb, TTL: time.Hour, Sync: feature.SyncExpiry,
	})
	must(err)
	defer profiles.Close()
	blocked, err := feature.NewSets[int64, string](ctx, feature.Options{
		Name: "user:blocked", Redis: rdb, TTL: time.Hour, Sync: feature.SyncExpiry,
	})
	must(err)
	defer blocked.Close()
	must(profiles.Set(ctx, 42, Profile{Age: 28}))
	must(blocked.Add(ctx, 42, "desk"))

	profile, hidden := profiles.Read(42), blocked.ReadFilter(42, []string{"lamp", "desk"})
	must(feature.Fetch(ctx, profile, hidden)) // one round trip at most
	p, err := profile.Result()                // err may be ErrNotFound
	fmt.Println(p.Age, err)
	fmt.Println(hidden.Result())
	// Output:
	// 28 <nil>
	// [desk] <nil>
}

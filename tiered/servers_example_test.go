package tiered_test

import (
	"context"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/tiered"
)

func ExampleProxyHook() {
	ctx := context.Background()
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:22121", Protocol: 2, DisableIdentity: true})
	rdb.AddHook(tiered.ProxyHook())
	names, err := tiered.New(ctx, tiered.Options[int64, string]{
		Name: "shop:name", Redis: rdb, TTL: time.Hour,
		Sync: tiered.SyncExpiry,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer names.Close()
}

// Quickstart reads a user through memory, Redis and a loader.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/tiered"
)

type User struct{ Name string }

func main() {
	ctx := context.Background()
	opts, err := redis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379"))
	if err != nil {
		log.Fatal(err)
	}
	users, err := tiered.New(ctx, tiered.Options[int64, User]{
		Name: "quickstart:user", Redis: redis.NewClient(opts), TTL: time.Hour,
		Load: func(ctx context.Context, id int64) (User, error) {
			fmt.Println("loading user", id) // your database query goes here
			return User{Name: "Ada"}, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer users.Close()

	fmt.Println(users.Get(ctx, 42)) // loaded once for all instances, and kept in Redis
	fmt.Println(users.Get(ctx, 42)) // cached, until anyone changes the key
}

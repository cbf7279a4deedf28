package prom_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/engine"
	"github.com/hotset-cache/hotset/prom"
	"github.com/hotset-cache/hotset/tiered"
)

func Example() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	users, err := tiered.New(context.Background(), tiered.Options[int64, string]{Name: "shop:user", Redis: rdb, TTL: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	defer users.Close()

	prometheus.MustRegister(prom.Cache(users), prom.Redis("main", users))
	http.Handle("GET /metrics", promhttp.Handler())
}

func ExampleEngine() {
	pages, err := engine.New(engine.Options[string, string]{MaxEntries: 1000, Stats: true})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()
	registry := prometheus.NewRegistry()
	registry.MustRegister(prom.Engine("pages", pages))

	_ = pages.Set("/", "home")
	families, _ := registry.Gather()
	for _, family := range families {
		if family.GetName() == "hotset_engine_entries" {
			fmt.Println(family.GetMetric()[0].GetGauge().GetValue())
		}
	}
	// Output: 1
}

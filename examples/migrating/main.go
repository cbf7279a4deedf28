// Migrating builds an in-process cache with the eviction settings of a redis.conf.
package main

import (
	"fmt"
	"log"
	"time"

	"github.com/hotset-cache/hotset/engine"
	"github.com/hotset-cache/hotset/lfu"
)

func main() {
	pages, err := engine.New(engine.Options[string, []byte]{
		MaxCost: 256 << 20, // maxmemory 256mb
		Cost:    func(k string, v []byte) int64 { return int64(len(k) + len(v)) },
		Policy: lfu.New(lfu.Options{ // maxmemory-policy allkeys-lfu
			LogFactor: 10,          // lfu-log-factor 10
			DecayTime: time.Minute, // lfu-decay-time 1
		}),
		Samples: 5, // maxmemory-samples 5
	})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()

	if err := pages.Set("/", []byte("<h1>Home</h1>")); err != nil {
		log.Fatal(err)
	}
	fmt.Println(pages.Frequency("/")) // OBJECT FREQ /
}

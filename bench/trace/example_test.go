package trace_test

import (
	"bytes"
	"fmt"
	"log"
	"strings"

	"github.com/hotset-cache/hotset/bench/trace"
	"github.com/hotset-cache/hotset/engine"
)

func ExampleNewReader() {
	file := strings.NewReader("Product;Size\nhat;120\nshoe;300\nhat;120\n")
	r, err := trace.NewReader(file, trace.Options{KeyColumn: "product"})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	tr, err := trace.Load(r)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tr.Len(), "requests,", tr.Distinct(), "keys,", tr.Bytes(), "bytes")
	// Output: 3 requests, 2 keys, 420 bytes
}

func ExampleGenerate() {
	src, err := trace.Generate(trace.Workload{Pattern: trace.Loop, Keys: 3, Requests: 5})
	if err != nil {
		log.Fatal(err)
	}
	for req, err := src.Next(); err == nil; req, err = src.Next() {
		fmt.Print(req.Key, " ")
	}
	// Output: 0 1 2 0 1
}

func ExampleRecord() {
	cache, err := engine.New(engine.Options[string, int]{})
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()
	file := new(bytes.Buffer) // or an *os.File

	recorder, err := trace.Record(cache, file, trace.RecordOptions{})
	if err != nil {
		log.Fatal(err)
	}
	cache.Get("hat")
	cache.Get("shoe")
	if err := recorder.Close(); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n", recorder.Stats())
	// Output: {Seen:2 Written:2 Dropped:0}
}

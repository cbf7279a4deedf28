// Command ratios runs benchmarks named Thing/case/contender for several rounds, and
// prints how each contender's best result compares with hotset's.
//
//	go run ./cmd/ratios [-rounds 3] [-bench Core] [-benchtime 300ms] [package]
//
// With the package "-" it reads the output of go test -bench from standard input.
package main

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
)

func main() {
	log.SetFlags(0)
	rounds := flag.Int("rounds", 3, "how often to run every contender")
	bench := flag.String("bench", "Core", "the benchmarks to run, as for go test")
	benchtime := flag.String("benchtime", "300ms", "the length of each run, as for go test")
	chart := flag.String("chart", "", "also draw the first table to this SVG or PNG `file`")
	flag.Parse()

	var output io.Reader = os.Stdin
	if pkg := cmp.Or(flag.Arg(0), "./engine"); pkg != "-" {
		var all bytes.Buffer
		for round := range *rounds {
			log.Printf("round %d of %d", round+1, *rounds)
			cmd := exec.CommandContext(context.Background(), "go", "test", "-run", "^$", "-bench", *bench, "-benchtime", *benchtime, "-timeout", "0", pkg)
			cmd.Stdout, cmd.Stderr = &all, os.Stderr
			if err := cmd.Run(); err != nil {
				log.Fatalf("%s%v", &all, err)
			}
		}
		output = &all
	}
	tables, err := parse(output)
	if err != nil {
		log.Fatal(err)
	}
	for _, t := range tables {
		fmt.Println(t)
	}
	if *chart != "" {
		if err := tables[0].draw(*chart); err != nil {
			log.Fatal(err)
		}
	}
}

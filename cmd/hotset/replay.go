package main

import (
	"context"
	"errors"

	"github.com/hotset-cache/hotset/bench/trace"
)

type replayCmd struct {
	redisFlags  `embed:""`
	traffic     `embed:""`
	outputFlags `embed:""`
	traceFlags  `embed:""`
}

func (c *replayCmd) Run(ctx context.Context, std streams) error {
	if err := c.check(); err != nil {
		return err
	}
	src, err := c.open(ctx, std.in, std.err)
	if err != nil {
		return err
	}
	if workload, err := trace.ParseWorkload(src.Info().Layout); err == nil { // no file, whose bytes would show the progress
		bar := newProgress(std.err, "generating", int64(workload.Requests))
		src.Source, src.closers = counted{src.Source, bar}, append(src.closers, bar)
	}
	var r *report
	err = c.with(ctx, "replay", func(b *backend) (err error) {
		r, err = c.play(ctx, b, src)
		return err
	})
	if err = errors.Join(err, src.Close()); r == nil {
		return err
	}
	r.Notes = append(r.Notes, src.Info().Notes...)
	return errors.Join(err, c.print(std.out, r, r.text(c.Trace+" ("+describe(src.Info())+")")))
}

// counted moves a bar with each request.
type counted struct {
	trace.Source
	bar *progress
}

func (c counted) Next() (trace.Request, error) {
	c.bar.add(1)
	return c.Source.Next()
}

package main

import (
	"context"
	"errors"
	"io"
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
	if c.Trace == "-" && !isTerminal(std.in) {
		std.in = untilDone(ctx, std.in)
	}
	src, err := c.open(std.in, std.err)
	if err != nil {
		return err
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

// untilDone returns a reader of in that fails when ctx ends, even if in is a pipe that has gone quiet.
func untilDone(ctx context.Context, in io.Reader) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
	go func() {
		_, err := io.Copy(w, in)
		w.CloseWithError(err)
	}()
	return r
}

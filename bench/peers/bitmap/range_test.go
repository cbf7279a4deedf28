package bitmap_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/bitmap"
)

func BenchmarkRange(b *testing.B) {
	rdb := start(b)
	cal, f, apart := calendar(b, rdb), flags(b, rdb, "signin"), flags(b, rdb, "apart")
	check(b, cal.SignInMany(ctx, history(*users, dense, first, today)))
	days := loadDays(b, rdb, *users, first, today)
	clicked := loadDays(b, rdb, *users, today+1, today+1)[0]
	clickers := func(yield func(uint64) bool) {
		for user := range history(*users, dense, today+1, today+1) {
			yield(user)
		}
	}
	check(b, f.SetMany(ctx, clickers, "clicked"))

	active, err := cal.Active(ctx, first, today)
	plain, plainErr := plainCount(rdb, "or", days...)
	if check(b, errors.Join(err, plainErr)); active != plain {
		b.Fatalf("hotset counts %d users and Redis %d", active, plain)
	}
	count := func(c bitmap.Cohort[uint64]) func(uint64) error {
		return func(uint64) error { return second(c.Count(ctx)) }
	}
	bitop := func(op string, keys ...string) func(uint64) error {
		return func(uint64) error { return second(plainCount(rdb, op, keys...)) }
	}
	compare(b, "day", 1,
		func(uint64) error { return second(cal.Active(ctx, today, today)) },
		func(uint64) error { return rdb.BitCount(ctx, dayKey(today), nil).Err() })
	compare(b, "week", 1, count(cal.AnyDay(today-6, today)), bitop("or", days[24:]...))
	compare(b, "month", 1, count(cal.AnyDay(first, today)), bitop("or", days...))
	compare(b, "month-cold", 1, func(uint64) error { return second(calendar(b, rdb).Active(ctx, first, today)) }, bitop("or", days...))
	b.Run("month-live/hotset", func(b *testing.B) {
		// Between queries, today changes in every shard.
		for b.Loop() {
			b.StopTimer()
			for user := range uint64(40) {
				check(b, errors.Join(second(cal.Undo(ctx, user, today)), second(cal.SignIn(ctx, user, today))))
			}
			b.StartTimer()
			check(b, second(cal.Active(ctx, first, today)))
		}
	})
	b.Run("month-live/redis", func(b *testing.B) { run(b, 1, bitop("or", days...)) })
	compare(b, "every-day", 1, count(cal.EveryDay(first, today)), bitop("and", days...))
	compare(b, "day-and-flag", 1, count(cal.AnyDay(today, today).And(f.With("clicked"))), bitop("and", dayKey(today), clicked))
	compare(b, "retention-30", 1,
		func(uint64) error { return second(cal.Retention(ctx, cal.AnyDay(first, first), first, 30)) },
		func(uint64) (err error) {
			for _, day := range days {
				err = errors.Join(err, second(plainCount(rdb, "and", days[0], day)))
			}
			return err
		})
	compare(b, "at-least-20", 1, count(cal.AtLeast(20, first, today)), nil)
	compare(b, "newcomers", 1, count(cal.Newcomers(today, today)), nil)
	compare(b, "contains", 1, func(i uint64) error { return second(cal.AnyDay(first, today).Contains(ctx, i)) },
		func(i uint64) error {
			return second(rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error {
				for _, day := range days {
					pipe.GetBit(ctx, day, int64(i))
				}
				return nil
			}))
		})
	compare(b, "flag-count", 1,
		func(uint64) error { return second(f.Count(ctx, "clicked")) },
		func(uint64) error { return rdb.BitCount(ctx, clicked, nil).Err() })
	compare(b, "list", 1, func(uint64) (err error) {
		for _, err = range cal.AnyDay(first, today).All(ctx) { // listing is the work
		}
		return err
	}, nil)
	compare(b, "check", 1, func(uint64) error { return cal.Check(ctx) }, nil)
	compare(b, "repair", 1, func(uint64) error { return second(cal.Repair(ctx)) }, nil)
	compare(b, "export", 1, func(uint64) error { return cal.Export(ctx, io.Discard) }, nil)
	b.Run("import/hotset", func(b *testing.B) {
		var backup bytes.Buffer
		check(b, cal.Export(ctx, &backup))
		run(b, 1, func(uint64) error { return calendar(b, start(b)).Import(ctx, bytes.NewReader(backup.Bytes())) })
	})
	b.Run("import/redis", func(b *testing.B) {
		run(b, 1, func(uint64) error { loadMonths(b, start(b), *users, dense, first, today); return nil })
	})
	b.Run("two-names/hotset", func(b *testing.B) {
		check(b, apart.SetMany(ctx, clickers, "clicked"))
		run(b, 1, count(cal.AnyDay(today, today).And(apart.With("clicked"))))
	})
}

// BenchmarkMemory reports the growth of Redis's used_memory. Run it with -benchtime 1x.
func BenchmarkMemory(b *testing.B) {
	measure := func(name string, n int, id func(uint64) uint64, from bitmap.Day, withPlain bool) {
		b.Run(name+"/hotset", func(b *testing.B) {
			rdb := start(b)
			before := usedMemory(b, rdb)
			check(b, calendar(b, rdb).SignInMany(ctx, history(n, id, from, today)))
			b.ReportMetric((usedMemory(b, rdb)-before)/float64(n), "B/user")
		})
		if withPlain {
			b.Run(name+"/redis", func(b *testing.B) {
				rdb := start(b)
				before := usedMemory(b, rdb)
				loadMonths(b, rdb, n, id, from, today)
				b.ReportMetric((usedMemory(b, rdb)-before)/float64(n), "B/user")
			})
		}
	}
	for _, n := range []int{20_000, *users} {
		measure(fmt.Sprint("month-dense-", n), n, dense, first, true)
		measure(fmt.Sprint("month-random-", n), n, scatter, first, true)
	}
	measure(fmt.Sprint("year-dense-", *users), *users, dense, today-364, false)
}

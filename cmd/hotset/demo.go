package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/hotset-cache/hotset/bench/trace"
	"github.com/hotset-cache/hotset/bitmap"
	"github.com/hotset-cache/hotset/sketch"
	"github.com/hotset-cache/hotset/tiered"
)

type demoCmd struct {
	redisFlags  `embed:""`
	outputFlags `embed:""`
}

// The sizes let miniredis, which is slow to run scripts, finish in a few seconds.
var (
	demoWorkload = trace.Workload{Pattern: trace.Zipf, Keys: 2000, Requests: 100_000, Exponent: 1.1, Seed: 1}
	demoTraffic  = traffic{Size: 500, Policy: "adaptive", Workers: 8, Origin: 5 * time.Millisecond, ValueSize: 100}
)

type demoReport struct {
	*report
	Instances instances `json:"instances"`
	Visitors  visitors  `json:"visitors"`
	SignIns   signIns   `json:"sign_ins"`
}

func (c *demoCmd) Run(ctx context.Context, std streams) error {
	src, err := trace.Generate(demoWorkload)
	if err != nil {
		return err
	}
	var r demoReport
	err = c.with(ctx, "demo", func(b *backend) (err error) {
		if r.report, err = demoTraffic.play(ctx, b, src); err != nil {
			return err
		}
		// The rest is brief, and runs to its end so that no write is in flight at the cleanup.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		return errors.Join(r.Instances.run(ctx, b), r.Visitors.run(ctx, b), r.SignIns.run(ctx, b))
	})
	if err != nil {
		return err
	}
	workload := "generated, Zipf over " + count(demoWorkload.Keys) + " keys"
	return c.print(std.out, r, fmt.Sprintf("%s\n%s\n%s\n%s\n", r.text(workload), &r.Instances, &r.Visitors, &r.SignIns))
}

// instances shows one instance seeing the write of another.
type instances struct {
	Before int           `json:"before"`
	After  int           `json:"after"`
	Lag    time.Duration `json:"lag_ns"`

	cause string
}

func (r *instances) run(ctx context.Context, b *backend) (err error) {
	opts := tiered.Options[string, int]{Name: b.Name + "-price", TTL: keyTTL, Sync: b.sync(), Logger: quiet}
	if r.cause = "Redis told it"; !b.Tracking {
		opts.MaxLag = 100 * time.Millisecond
		r.cause = fmt.Sprintf("without tracking, copies last %v", opts.MaxLag)
	}
	var prices [2]*tiered.Cache[string, int]
	for i := range prices {
		opts.Redis = b.newClient()
		defer opts.Redis.Close()
		if prices[i], err = tiered.New(ctx, opts); err != nil {
			return err
		}
		defer prices[i].Close()
	}
	writer, reader := prices[0], prices[1]

	if err := writer.Set(ctx, "tea", 100); err != nil {
		return err
	}
	for reader.Stats().L1Hits == 0 { // the notice of that write may still remove the first copy
		if r.Before, err = reader.Get(ctx, "tea"); err != nil {
			return err
		}
	}
	start := time.Now()
	if err := writer.Set(ctx, "tea", 120); err != nil {
		return err
	}
	for {
		if r.After, err = reader.Get(ctx, "tea"); err != nil || r.After != r.Before {
			r.Lag = time.Since(start)
			return err
		}
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("the second instance still reads the old price: %w", err)
		}
		time.Sleep(50 * time.Microsecond)
	}
}

func (r *instances) String() string {
	return fmt.Sprintf("Two instances  B had the price %d in L1, and A set a new one.\n"+
		"               B read %d after %s (%s).", r.Before, r.After, brief(r.Lag), r.cause)
}

// visitors shows two instances counting together, each visitor once.
type visitors struct {
	Visits   uint64 `json:"visits"`
	Distinct uint64 `json:"distinct"`
	Estimate uint64 `json:"estimate"`
}

func (r *visitors) run(ctx context.Context, b *backend) (err error) {
	r.Visits, r.Distinct = 30_000, 10_000
	var counters [2]*sketch.Uniques
	for i := range counters {
		client := b.newClient()
		defer client.Close()
		if counters[i], err = sketch.NewUniques(sketch.UniquesOptions{Name: b.Name + "-visitors", Redis: client, TTL: keyTTL, Logger: quiet}); err != nil {
			return err
		}
		defer counters[i].Close()
	}
	random := rand.New(rand.NewPCG(1, 1))
	for visit := range r.Visits {
		counters[random.IntN(2)].Add("today", "visitor-"+strconv.FormatUint(visit%r.Distinct, 10))
	}
	if err := counters[0].Flush(ctx); err != nil {
		return err
	}
	r.Estimate, err = counters[1].Count(ctx, "today")
	return err
}

func (r *visitors) String() string {
	return fmt.Sprintf("Visitors       %s people made %s visits to A and B.\n"+
		"               Their shared HyperLogLog counts %s.", count(r.Distinct), count(r.Visits), count(r.Estimate))
}

// signIns shows a calendar in which user 0 comes every day, and the others on one day in five.
type signIns struct {
	Users  uint64 `json:"users"`
	Days   int    `json:"days"`
	Active uint64 `json:"active_in_7_days"`
	Streak int    `json:"streak"`
}

func (r *signIns) run(ctx context.Context, b *backend) error {
	client := b.newClient()
	defer client.Close()
	calendar, err := bitmap.NewCalendar[uint64](bitmap.CalendarOptions{Name: b.Name + "-calendar", Redis: client})
	if err != nil {
		return err
	}
	r.Users, r.Days = 500, 14
	today, random := bitmap.DayOf(time.Now()), rand.New(rand.NewPCG(1, 1))
	history := func(yield func(uint64, bitmap.Day) bool) {
		for user := range r.Users {
			for day := today - bitmap.Day(r.Days); day < today; day++ {
				if (user == 0 || random.IntN(5) == 0) && !yield(user, day) {
					return
				}
			}
		}
	}
	if err := calendar.SignInMany(ctx, history); err != nil {
		return err
	}
	if _, err := calendar.SignIn(ctx, 0, today); err != nil {
		return err
	}
	if r.Streak, err = calendar.Streak(ctx, 0, today); err != nil {
		return err
	}
	r.Active, err = calendar.Active(ctx, today-6, today)
	return err
}

func (r *signIns) String() string {
	return fmt.Sprintf("Sign-ins       %d of %d users came in the last 7 days. One who had come on %d days running\n"+
		"               signed in today, for a streak of %d.", r.Active, r.Users, r.Days, r.Streak)
}

package main

import (
	"context"
	"io"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/bitmap"
	"github.com/hotset-cache/hotset/feature"
	"github.com/hotset-cache/hotset/sketch"
)

// A Profile is a row of the table profiles, and a hash in Redis.
type Profile struct {
	Name    string  `redis:"name" json:"name"`
	City    string  `redis:"city" json:"city"`
	Age     int32   `redis:"age" json:"age"`
	Premium bool    `redis:"premium" json:"premium"`
	Spend   float64 `redis:"spend" json:"spend"`
}

type service struct {
	origin   origin
	profiles *feature.Profiles[int64, Profile]
	changes  *feature.Stream
	recent   *feature.Rankings[int64, string]
	stock    *feature.Counters[string]
	visitors *sketch.Uniques
	signIns  *bitmap.Calendar[int64]

	opened []io.Closer
}

const day = 24 * time.Hour

// open succeeds while Redis is away. Call close even if it fails.
func (s *service) open(ctx context.Context, rdb redis.UniversalClient, l1 int) (err error) {
	if err := s.origin.migrate(ctx); err != nil {
		return err
	}

	s.profiles, err = feature.NewProfiles(ctx, feature.ProfileOptions[int64, Profile]{
		Name: "user:profile", Redis: rdb, TTL: day, MaxEntries: l1,
		LoadMany: s.origin.profiles,
	})
	if err != nil {
		return err
	}
	s.opened = append(s.opened, s.profiles)

	s.recent, err = feature.NewRankings[int64, string](ctx, feature.RankingOptions{
		Name: "user:recent", Redis: rdb, TTL: 30 * day, MaxEntries: l1, Keep: 100,
	})
	if err != nil {
		return err
	}
	s.opened = append(s.opened, s.recent)

	s.stock, err = feature.NewCounters[string](ctx, feature.Options{Name: "stock", Redis: rdb, TTL: feature.Forever, MaxEntries: l1})
	if err != nil {
		return err
	}
	s.opened = append(s.opened, s.stock)

	s.visitors, err = sketch.NewUniques(sketch.UniquesOptions{Name: "visitors", Redis: rdb, TTL: 2 * day})
	if err != nil {
		return err
	}
	s.opened = append(s.opened, s.visitors)

	s.changes, err = feature.NewStream(feature.StreamOptions{Name: "changes:profile", Redis: rdb})
	if err != nil {
		return err
	}
	s.signIns, err = bitmap.NewCalendar[int64](bitmap.CalendarOptions{Name: "signin", Redis: rdb})
	return err
}

func (s *service) close() {
	for _, c := range s.opened {
		if err := c.Close(); err != nil {
			slog.Error("closing", "error", err)
		}
	}
}

package notice

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

// openTimeout bounds the opening of a link, which takes about five round trips.
const openTimeout = 3 * time.Second

var (
	errSilent = errors.New("the server does not answer")
	errMoved  = errors.New("writes go to a master that is not listened to")
)

// A session is a link to every master. It ends as a whole.
type session struct {
	listener *Listener
	ctx      context.Context
	end      context.CancelCauseFunc
	patience time.Duration
	watchdog *time.Timer // ends the session when no heartbeat has succeeded for patience
	channel  string      // subscribed to by this session alone
	links    []*link     // fixed once open returns
	readers  sync.WaitGroup
}

func newSession(ctx context.Context, l *Listener, patience time.Duration) *session {
	s := &session{listener: l, patience: patience, channel: wire.Reserved + "link:" + rand.Text()}
	s.ctx, s.end = context.WithCancelCause(ctx)
	s.watchdog = time.AfterFunc(openTimeout+patience, func() { s.end(errSilent) })
	return s
}

func (s *session) close() {
	s.watchdog.Stop()
	s.end(nil)
	s.readers.Wait()
}

// open links to every master that will have it. A Cluster may list dead
// masters that own nothing, so it is the heartbeat that finds one missing.
func (s *session) open() error {
	masters, err := s.listener.client.Masters(s.ctx)
	if err != nil {
		return s.explain(err)
	}
	links, failures := make([]*link, len(masters)), make([]error, len(masters))
	var opening sync.WaitGroup
	for i, m := range masters {
		opening.Go(func() {
			if links[i], failures[i] = s.link(m); links[i] != nil {
				s.readers.Go(func() { s.end(links[i].read()) })
			}
		})
	}
	opening.Wait()
	for _, k := range links {
		if k != nil {
			s.links = append(s.links, k)
		}
	}
	if i := slices.IndexFunc(failures, refused); i >= 0 {
		return failures[i]
	}
	if len(s.links) == 0 {
		return s.explain(failures[0])
	}
	if len(masters) > 1 && !s.links[0].clustered {
		return fmt.Errorf("%w: the client spreads keys over servers that are not a Cluster", ErrUnsupported)
	}
	s.watchdog.Reset(s.patience)
	return nil
}

// explain prefers the reason for the session's end to the errors that it caused.
func (s *session) explain(err error) error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return err
}

// beat runs one heartbeat. An error ends the session.
func (s *session) beat() (proved bool, err error) {
	pongs := s.ping()
	covered, err := s.covered()
	switch {
	case err != nil && !refused(err) && s.ctx.Err() == nil:
		return false, nil // no notice is lost by that, so the watchdog decides
	case err != nil:
		return false, s.explain(err)
	case !covered:
		return false, errMoved
	}
	if err := s.await(s.ctx, pongs); err != nil {
		return false, s.explain(err)
	}
	s.watchdog.Reset(s.patience)
	return true, nil
}

// covered asks, by the path that writes take, whether every write is heard.
func (s *session) covered() (bool, error) {
	if s.links[0].clustered && s.listener.client.Cluster() {
		return s.coversCluster()
	}
	// Unlike PUBLISH, this costs replicas nothing and works while writes are paused.
	subscribers := redis.NewMapStringIntCmd(s.ctx, "pubsub", "numsub", s.channel)
	if err := s.listener.client.Read(s.ctx, subscribers); err != nil {
		return false, err
	}
	return subscribers.Val()[s.channel] > 0, nil
}

func (s *session) coversCluster() (bool, error) {
	views, failures := make([]string, len(s.links)), make([]error, len(s.links))
	var asking sync.WaitGroup
	for i, k := range s.links {
		asking.Go(func() {
			nodes := redis.NewStringCmd(s.ctx, "cluster", "nodes")
			if failures[i] = k.master.Read(s.ctx, nodes); failures[i] == nil {
				views[i] = nodes.Val()
			}
		})
	}
	asking.Wait()
	if err := cmp.Or(failures...); err != nil {
		return false, err
	}
	return coversAll(views), nil
}

// ping returns, for each link, a channel that closes when it has caught up with the present.
func (s *session) ping() []<-chan struct{} {
	pongs := make([]<-chan struct{}, len(s.links))
	for i, k := range s.links {
		var err error
		if pongs[i], err = k.ping(s.ctx); err != nil {
			s.end(err)
		}
	}
	return pongs
}

func (s *session) await(ctx context.Context, pongs []<-chan struct{}) error {
	for _, pong := range pongs {
		select {
		case <-pong:
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

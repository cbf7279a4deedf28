// Package wire is the one way that hotset talks to Redis, through the caller's
// go-redis client.
//
// A call is cut into ops: a command, or a value to fetch. Each op joins the
// lane of the master that owns its key. A lane sends at once when it is idle;
// what arrives meanwhile leaves together as the next pipeline. go-redis is
// never allowed to repeat a pipeline, so that this package alone decides what
// is safe to send again and what a failure says about a write.
package wire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/redis/go-redis/v9"
)

// Options are the batch limits. Zero fields mean the defaults.
type Options struct {
	// MaxElements is the most elements in one command, 200 by default. Callers
	// split the commands that they build by Client.MaxElements.
	MaxElements int
	// MaxCommands is the most commands in one pipeline, 100 by default. A
	// value and its TTL travel together even if it is 1.
	MaxCommands int
	// ReplicaReads follows the go-redis client's routing of reads to replicas.
	ReplicaReads bool
}

// A Client merges its callers' commands into pipelines. It needs no Close and
// runs no goroutine while idle.
type Client struct {
	opts    Options
	rdb     redis.UniversalClient
	cluster clusterClient // nil for one server, with or without Sentinel
	meter   meter

	// main leads to the server. On Cluster it leads to the cluster client, and
	// carries only ops whose master is not known: redirected ones, and all
	// until the slots have been loaded.
	main     *lane
	replicas *lane // nil unless reads may go to replicas

	slotsLoaded atomic.Bool
	lanesMu     sync.Mutex                              // for changing lanes
	lanes       atomic.Pointer[map[*redis.Client]*lane] // one for each Cluster master
}

// The kinds of client are told by their methods, so that a type that embeds
// one of them works too.
type (
	serverClient interface {
		redis.UniversalClient
		Options() *redis.Options
		WithTimeout(time.Duration) *redis.Client
	}
	clusterClient interface {
		redis.UniversalClient
		Options() *redis.ClusterOptions
		MasterForKey(ctx context.Context, key string) (*redis.Client, error)
		ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
		ReloadState(ctx context.Context)
	}
)

// background is the context of everything sent: a pipeline outlives any one caller.
var background = redis.WithoutCache(context.Background())

// New returns the Client for rdb, without any I/O. Equal arguments give the
// same Client, so that all users of rdb share round trips.
func New(rdb redis.UniversalClient, o Options) (*Client, error) {
	if o.MaxElements < 0 {
		return nil, fmt.Errorf("MaxElements is %d, want 0 or more", o.MaxElements)
	}
	if o.MaxCommands < 0 {
		return nil, fmt.Errorf("MaxCommands is %d, want 0 or more", o.MaxCommands)
	}
	o.MaxElements = cmp.Or(o.MaxElements, 200)
	o.MaxCommands = cmp.Or(o.MaxCommands, 100)

	if v := reflect.ValueOf(rdb); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("Redis is required") //nolint:staticcheck // an option's name
	}
	c := &Client{opts: o, rdb: rdb}
	c.lanes.Store(&map[*redis.Client]*lane{})
	switch rdb := rdb.(type) {
	case serverClient:
		c.opts.ReplicaReads = false // there is no routing to follow
		c.main = c.serverLane(rdb)
		return share(rdb.Options(), c), nil
	case clusterClient:
		c.cluster = rdb
		c.main = &lane{client: c, to: rdb, routed: true}
		if o.ReplicaReads && rdb.Options().ReadOnly {
			c.replicas = &lane{client: c, to: rdb, routed: true}
		}
		return share(rdb.Options(), c), nil
	case *redis.Ring:
		return nil, errors.New("Redis is a redis.Ring, which moves keys to another server when one seems down " + //nolint:staticcheck // an option's name
			"and so brings old values back; use one server, Sentinel or Redis Cluster")
	default:
		return nil, fmt.Errorf("Redis is a %T; pass a *redis.Client or a *redis.ClusterClient", rdb) //nolint:staticcheck // an option's name
	}
}

type identity struct {
	client any // the go-redis client's own options, by address
	opts   Options
}

var shared sync.Map // identity to weak.Pointer[Client]

// share returns the living Client with c's identity, which is c if there is none.
func share(client any, c *Client) *Client {
	id, ref := identity{client, c.opts}, weak.Make(c)
	for {
		old, found := shared.LoadOrStore(id, ref)
		if !found {
			runtime.AddCleanup(c, func(id identity) { shared.CompareAndDelete(id, ref) }, id)
			return c
		}
		if living := old.(weak.Pointer[Client]).Value(); living != nil {
			return living
		}
		shared.CompareAndDelete(id, old)
	}
}

// MaxElements returns the most elements that one command should carry.
func (c *Client) MaxElements() int { return c.opts.MaxElements }

// Cluster reports whether each command must keep to one slot.
func (c *Client) Cluster() bool { return c.cluster != nil }

// serverLane makes a lane to one server.
func (c *Client) serverLane(server serverClient) *lane {
	if server.Options().ReadTimeout == 0 {
		// With no timeout, a link that dies in silence would hold its pipeline for good.
		server = server.WithTimeout(10 * time.Second)
	}
	return &lane{client: c, to: server}
}

// laneFor chooses the lane of an op on Cluster. It does not wait on the network.
func (c *Client) laneFor(o *op) (*lane, error) {
	switch {
	case o.call.only != nil:
		return o.call.only, nil
	case c.replicas != nil && !o.call.Write:
		return c.replicas, nil
	case o.redirected || !c.slotsLoaded.Load():
		return c.main, nil
	}
	master, err := c.cluster.MasterForKey(background, o.key())
	if err != nil {
		return nil, err
	}
	return c.laneTo(master), nil
}

func (c *Client) laneTo(master *redis.Client) *lane {
	if l := (*c.lanes.Load())[master]; l != nil {
		return l
	}
	c.lanesMu.Lock()
	defer c.lanesMu.Unlock()
	lanes := maps.Clone(*c.lanes.Load())
	if lanes[master] == nil {
		// A new master is the moment to forget those that are gone.
		maps.DeleteFunc(lanes, func(_ *redis.Client, l *lane) bool { return l.disused() })
		lanes[master] = c.serverLane(master)
		lanes[master].lastSent = now()
		c.lanes.Store(&lanes)
	}
	return lanes[master]
}

func (c *Client) eachLane(fn func(*lane)) {
	fn(c.main)
	if c.replicas != nil {
		fn(c.replicas)
	}
	for _, l := range *c.lanes.Load() {
		fn(l)
	}
}

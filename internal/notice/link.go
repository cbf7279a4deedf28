package notice

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"github.com/redis/go-redis/v9/push"

	"github.com/hotset-cache/hotset/internal/wire"
)

// A link is one tracking connection.
type link struct {
	listener  *Listener
	master    wire.Master
	clustered bool // the server runs in Cluster mode

	ctx    context.Context // its end closes the connection
	cancel context.CancelFunc
	dialed atomic.Bool
	client *redis.Client
	pubsub *redis.PubSub
	keys   []string // reused for each notice

	mu    sync.Mutex
	pongs []chan struct{} // for the pings on their way, oldest first
}

// link opens a link to m.
func (s *session) link(m wire.Master) (*link, error) {
	// A proxy that hangs up on HELLO looks like a lost connection, except that
	// it does so every time, and answers PING in between.
	for range 3 {
		k := &link{listener: s.listener, master: m}
		k.ctx, k.cancel = context.WithCancel(s.ctx)
		late := time.AfterFunc(openTimeout, k.cancel)
		err := k.open(s.channel)
		if err == nil && late.Stop() {
			return k, nil
		}
		hungUp := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)
		proxy := hungUp && answersPing(k.ctx, m.Options())
		if !late.Stop() {
			err = errSilent
		}
		k.close()
		if !proxy {
			return nil, fmt.Errorf("connecting to %s: %w", m.Options().Addr, err)
		}
	}
	return nil, fmt.Errorf("%w: the server hangs up on HELLO, as proxies such as twemproxy do", ErrUnsupported)
}

func answersPing(ctx context.Context, o *redis.Options) bool {
	conn, err := dial(ctx, o)
	if err != nil {
		return false
	}
	if _, err = io.WriteString(conn, "*1\r\n$4\r\nPING\r\n"); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return err == nil
}

// dial makes a connection that is closed when ctx ends.
func dial(ctx context.Context, o *redis.Options) (net.Conn, error) {
	conn, err := o.Dialer(ctx, o.Network, o.Addr) // it does TLS and asks Sentinel
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

func (k *link) open(channel string) error {
	user := k.master.Options()
	k.client = redis.NewClient(&redis.Options{
		Network:                      user.Network,
		Addr:                         user.Addr,
		ClientName:                   user.ClientName,
		Username:                     user.Username,
		Password:                     user.Password,
		AuthEmptyPassword:            user.AuthEmptyPassword,
		CredentialsProvider:          user.CredentialsProvider,
		CredentialsProviderContext:   user.CredentialsProviderContext,
		StreamingCredentialsProvider: user.StreamingCredentialsProvider,

		Dialer:                   k.dialOnce,
		OnConnect:                k.track,
		Protocol:                 3,
		MaxRetries:               -1,
		PipelinePoolSize:         -1,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	k.pubsub = k.client.Subscribe(k.ctx)
	if err := k.client.RegisterPushNotificationHandler("invalidate", k, true); err != nil {
		return err
	}
	// Redis also bounds a subscriber's backlog, and never closes it for being idle.
	if err := k.pubsub.Subscribe(k.ctx, channel); err != nil {
		return err
	}
	_, err := k.pubsub.Receive(k.ctx)
	if redis.IsPermissionError(err) {
		return fmt.Errorf("the Redis user lacks a right for SUBSCRIBE to %s* (+subscribe &%[1]s*): %w", wire.Reserved, err)
	}
	return err
}

// dialOnce keeps go-redis from replacing a lost connection without a word.
func (k *link) dialOnce(context.Context, string, string) (net.Conn, error) {
	if k.dialed.Swap(true) {
		return nil, net.ErrClosed
	}
	return dial(k.ctx, k.master.Options())
}

// track turns notices on.
func (k *link) track(ctx context.Context, conn *redis.Conn) error {
	user := k.master.Options()
	if user.OnConnect != nil {
		if err := user.OnConnect(ctx, conn); err != nil {
			return err
		}
	}
	// go-redis falls back to RESP2 in silence, and there no notice would come.
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello", 3)
	if err := conn.Process(ctx, hello); err != nil {
		return unsupported("HELLO 3", err)
	}
	k.clustered = hello.Val()["mode"] == "cluster"
	if user.Addr == "FailoverClient" && hello.Val()["role"] == "replica" {
		return fmt.Errorf("%w: Sentinel leads this client to a replica (is ReplicaOnly set?)", ErrUnsupported)
	}
	err := conn.Do(ctx, "client", "tracking", "on", "bcast", "prefix", k.listener.opts.Prefix).Err()
	return unsupported("CLIENT TRACKING", err)
}

// unsupported explains the error, if any, of a command that notices depend on.
func unsupported(command string, err error) error {
	switch {
	case redis.IsPermissionError(err):
		return fmt.Errorf("the Redis user lacks a right for %s: %w", command, err)
	case wire.Refused(err) && !redis.IsAuthError(err):
		return fmt.Errorf("%w: the server refuses %s: %w", ErrUnsupported, command, err)
	}
	return err
}

// read handles what the server sends until the link fails, and closes it.
func (k *link) read() error {
	defer k.close()
	for {
		msg, err := k.pubsub.Receive(context.Background()) // it calls HandlePushNotification
		if err != nil {
			return fmt.Errorf("reading from %s: %w", k.master.Options().Addr, err)
		}
		if _, ok := msg.(*redis.Pong); ok {
			k.pong()
		}
	}
}

// HandlePushNotification receives "invalidate" with a list of keys, or with nil for a flush.
func (k *link) HandlePushNotification(_ context.Context, _ push.NotificationHandlerContext, notice []any) error {
	keys, ok := notice[len(notice)-1].([]any)
	if !ok {
		k.listener.flushed()
		return nil
	}
	for chunk := range slices.Chunk(keys, 1024) {
		k.keys = k.keys[:0]
		for _, key := range chunk {
			if key, ok := key.(string); ok {
				k.keys = append(k.keys, key)
			}
		}
		k.listener.opts.OnKeys(k.keys)
		k.listener.notices.Add(uint64(len(k.keys)))
	}
	return nil
}

func (k *link) ping(ctx context.Context) (<-chan struct{}, error) {
	pong := make(chan struct{})
	k.mu.Lock()
	k.pongs = append(k.pongs, pong)
	k.mu.Unlock()
	// Pings may overtake each other here, which is harmless: the n-th to leave
	// does so after the n-th channel was queued.
	return pong, k.pubsub.Ping(ctx)
}

func (k *link) pong() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.pongs) > 0 {
		close(k.pongs[0])
		k.pongs = k.pongs[1:]
	}
}

func (k *link) close() {
	k.cancel()
	_ = k.pubsub.Close()
	_ = k.client.Close()
}

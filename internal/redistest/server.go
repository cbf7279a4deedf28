// Package redistest starts private servers on loopback for tests and benchmarks, and breaks the
// links to them on demand.
//
// Everything ends with the test that started it, and no server outlives the test process. A server
// that is not installed fails the test: make test and make test-compat install what is missing.
// Methods report failure with t.Fatal, so call them from the test's own goroutine.
package redistest

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// A Server is one server process. It keeps its address across restarts.
type Server struct {
	Addr string

	t    testing.TB
	port string
	dir  string
	argv []string

	username, password string
	tls                *tls.Config

	mu     sync.Mutex
	proc   *os.Process // nil while stopped
	paused bool
}

// Start runs the machine's Redis with no persistence and with DEBUG allowed. args are added to its
// command line: Start(t, "--maxmemory", "2mb").
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return startRedis(t, localRedis(t), args...)
}

func startRedis(t testing.TB, binary string, args ...string) *Server {
	t.Helper()
	s := newServer(t)
	s.run(binary, append(s.redisArgs(), args...)...)
	return s
}

func newServer(t testing.TB) *Server {
	t.Helper()
	port := reservePort(t)
	s := &Server{Addr: net.JoinHostPort(loopback, port), t: t, port: port, dir: t.TempDir()}
	t.Cleanup(s.Stop)
	return s
}

func (s *Server) redisArgs() []string {
	return []string{
		"--bind", loopback, "--port", s.port, "--dir", s.dir, "--save", "",
		"--enable-debug-command", "yes", "--repl-diskless-sync-delay", "0",
	}
}

func (s *Server) run(binary string, args ...string) {
	s.t.Helper()
	s.argv = append([]string{binary}, args...)
	s.Restart()
}

// Options returns fresh client options: go-redis's defaults, the address and any credentials.
func (s *Server) Options() *redis.Options {
	return &redis.Options{Addr: s.Addr, Username: s.username, Password: s.password, TLSConfig: s.tls.Clone()}
}

// Client returns a new client, closed when the test ends. Each tweak may change its options.
func (s *Server) Client(tweaks ...func(*redis.Options)) *redis.Client {
	return newClient(s.t, s.Options(), tweaks)
}

func newClient(t testing.TB, opts *redis.Options, tweaks []func(*redis.Options)) *redis.Client {
	for _, tweak := range tweaks {
		tweak(opts)
	}
	return closeAtEnd(t, redis.NewClient(opts))
}

func closeAtEnd[C interface{ Close() error }](t testing.TB, c C) C {
	t.Cleanup(func() { _ = c.Close() }) // the test may have closed it already
	return c
}

// URL returns the address as redis.ParseURL reads it, without credentials.
func (s *Server) URL() string { return "redis://" + s.Addr }

// Stop kills the server, as a crash would. Data not saved with SAVE is lost.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.proc != nil {
		_ = s.proc.Kill() // it may have obeyed a SHUTDOWN
		_, _ = s.proc.Wait()
		s.proc, s.paused = nil, false
	}
}

// Restart stops the server if it runs, and returns when a new process listens at the same address.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	s.mu.Lock()
	defer s.mu.Unlock()

	log, err := os.Create(filepath.Join(s.dir, "server.log"))
	must(s.t, err)
	defer log.Close()
	cmd := exec.Command(s.argv[0], s.argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	cmd.Env = append(os.Environ(), "LC_ALL=C") // Redis refuses to start in a locale that is not installed
	must(s.t, spawn(cmd))
	s.proc = cmd.Process

	await(s.t, s.argv[0]+" to listen", func() error {
		if reaped(s.proc) {
			s.proc = nil
			s.t.Fatalf("redistest: %q exited:\n%s", s.argv, s.Log())
		}
		return s.answers()
	})
}

// answers returns nil once the server replies to PING with anything but "still loading".
func (s *Server) answers() error {
	reply, err := s.ping()
	if err == nil && strings.HasPrefix(reply, "-LOADING") {
		return errors.New(reply)
	}
	return err
}

func (s *Server) ping() (string, error) {
	conn, err := net.Dial("tcp", s.Addr)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if s.tls != nil {
		conn = tls.Client(conn, s.tls)
	}
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := conn.Write(command("PING")); err != nil {
		return "", err
	}
	return bufio.NewReader(conn).ReadString('\n')
}

func command(name string) []byte { return fmt.Appendf(nil, "*1\r\n$%d\r\n%s\r\n", len(name), name) }

// Pause freezes the process: connections stay open, and nothing is answered until Resume.
func (s *Server) Pause() { s.t.Helper(); s.setPaused(true, pause) }

// Resume continues a paused process.
func (s *Server) Resume() { s.t.Helper(); s.setPaused(false, resume) }

func (s *Server) setPaused(paused bool, signal func(*os.Process) error) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.proc != nil && s.paused != paused {
		must(s.t, signal(s.proc))
		s.paused = paused
	}
}

// Log returns what the server has printed since it last started.
func (s *Server) Log() string {
	text, err := os.ReadFile(filepath.Join(s.dir, "server.log"))
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Mini runs an in-process miniredis and returns it with a client. Its keys expire only on FastForward.
func Mini(t testing.TB) (*miniredis.Miniredis, *redis.Client) {
	t.Helper()
	m := miniredis.NewMiniRedis()
	must(t, m.StartAddr(UnusedAddr(t)))
	t.Cleanup(m.Close)
	return m, newClient(t, &redis.Options{Addr: m.Addr()}, nil)
}

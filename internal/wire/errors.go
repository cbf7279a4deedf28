package wire

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/errs"
)

var (
	errQueueFull  = unavailable(errors.New("too many commands are waiting"))
	errSilent     = errors.New("no answer for over a second")
	errCallerLeft = unavailable(errors.New("the caller left before the command was sent"))
)

// Abandoned reports whether err says that the context ended while the call was
// on the wire. The call, its commands and their arguments then still belong to
// the Client, and only Call.Ended may touch them.
func Abandoned(err error) bool {
	_, ok := errors.AsType[abandonedError](err)
	return ok
}

type abandonedError struct{ error }

func (e abandonedError) Unwrap() error { return e.error }

func abandon(write bool, cause error) error {
	return abandonedError{unanswered(cause, true, write)}
}

func unavailable(cause error) error { return fmt.Errorf("%w: %w", errs.ErrUnavailable, cause) }

// unanswered sorts the error of a command that got no reply.
func unanswered(cause error, sent, write bool) error {
	switch {
	case sent && write:
		return fmt.Errorf("%w: %w", errs.ErrOutcomeUnknown, cause)
	case !sent && errors.Is(cause, io.EOF):
		return unavailable(fmt.Errorf("the server hung up on a new connection (twemproxy needs ProxyHook): %w", cause))
	}
	return unavailable(cause)
}

// refused sorts an error that the server replied to o.
func (o *op) refused(reply error, write bool) error {
	switch {
	case startsWithAny(reply, notNow):
		return unavailable(reply)
	case startsWithAny(reply, lostByProxy):
		return unanswered(reply, true, write)
	case redis.IsPermissionError(reply):
		return fmt.Errorf("hotset: the Redis user lacks a right for %s on %q: %w", o.name(), o.key(), reply)
	case o.cmd != nil && redis.HasErrorPrefix(reply, "The user executing the script"): // Redis 7.0 says no more
		return fmt.Errorf("hotset: the Redis user lacks a right for one of %s on %q: %w", callsOf(o.cmd), o.key(), reply)
	case redirect(reply):
		return fmt.Errorf("hotset: the server is part of a Cluster, which needs a redis.ClusterClient: %w", reply)
	}
	return reply
}

var (
	// notNow are the replies of a server that did nothing, but may later.
	notNow = []string{
		"OOM ", "READONLY ", "LOADING ", "BUSY ", "MISCONF ", "NOREPLICAS ", "MASTERDOWN ", "CLUSTERDOWN ", "TRYAGAIN ",
		"max number of clients", "Connection refused", // the last is twemproxy's
	}
	// lostByProxy are twemproxy's replies when its own link to a server failed.
	lostByProxy = []string{
		"Connection timed out", "Operation timed out", "Connection reset", "Broken pipe", "No route to host",
	}
)

func startsWithAny(reply error, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return redis.HasErrorPrefix(reply, p) })
}

// failed reports whether a command's error is more than "no such key".
func failed(err error) bool { return err != nil && !errors.Is(err, redis.Nil) }

// answered reports whether err is a reply from the server.
func answered(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

func redirect(reply error) bool { return startsWithAny(reply, []string{"MOVED ", "ASK "}) }

func dialFailed(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

func timedOut(err error) bool {
	e, ok := errors.AsType[net.Error](err)
	return ok && e.Timeout()
}

// connectionLost reports whether err is quick news of one connection's end.
func connectionLost(err error) bool {
	_, broken := errors.AsType[*net.OpError](err)
	return broken && !dialFailed(err) && !timedOut(err) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, redis.ErrClosed)
}

// Refused reports whether err holds a reply that waiting will not change, such
// as a wrong password or an unknown command.
func Refused(err error) bool {
	return answered(err) && !startsWithAny(err, notNow) && !startsWithAny(err, lostByProxy)
}

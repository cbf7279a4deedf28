package wire

import (
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// An op is one command or one value of a call.
type op struct {
	call       *Call
	cmd        redis.Cmder // or
	value      *Value
	lane       *lane // scratch for dispatch
	tries      uint8
	reconnects uint8
	redirected bool // by Cluster, so the known master is the wrong one
	unmerged   bool // a value that MGET could not tell about
}

// maxTries bounds the resending of an op. Waits for a slot that is moving
// double from a millisecond, and so add up to about a second.
const maxTries = 10

// key returns the key by which Cluster routes the op.
func (o *op) key() string {
	if o.value != nil {
		return o.value.Key
	}
	args, at := o.cmd.Args(), 1
	switch o.cmd.Name() {
	case "eval", "evalsha":
		at = 3
	case "xgroup", "xinfo", "object", "memory":
		at = 2
	case "xread", "xreadgroup":
		at = len(args) - 2 // one stream and its id come last
	}
	if at >= len(args) {
		return ""
	}
	key, _ := args[at].(string) // a wrong guess costs only a redirect
	return key
}

// bytes returns about how much the op sends.
func (o *op) bytes() (n int) {
	if o.cmd == nil {
		return len(o.value.Key)
	}
	for _, arg := range o.cmd.Args() {
		switch arg := arg.(type) {
		case string:
			n += len(arg)
		case []byte:
			n += len(arg)
		}
	}
	return n
}

// end gives the op its last error.
func (o *op) end(err error) {
	if !o.call.claim() {
		return
	}
	if o.cmd != nil {
		o.cmd.SetErr(err)
	} else {
		o.value.Err = err
	}
	o.call.opEnded()
}

// dispatch hands ops to their lanes. With mayWait, this goroutine may be used
// to send a pipeline.
func (c *Client) dispatch(ops []op, mayWait bool) {
	if c.cluster == nil {
		c.main.add(ops, mayWait)
		return
	}
	routed := ops[:0]
	for _, o := range ops {
		var err error
		if o.lane, err = c.laneFor(&o); err != nil {
			o.end(unavailable(err))
		} else {
			routed = append(routed, o)
		}
	}
	group := make([]op, 0, 4) // on the stack
	for len(routed) > 0 {
		l, rest := routed[0].lane, routed[:0]
		group = group[:0]
		for _, o := range routed {
			if o.lane == l {
				group = append(group, o)
			} else {
				rest = append(rest, o)
			}
		}
		routed = rest
		l.add(group, mayWait && len(rest) == 0)
	}
}

// settle ends an op that failed with err, or reports that it should be sent again.
func (b *batch) settle(o *op, err error) (again bool) {
	o.tries++
	mayRepeat := o.tries < maxTries
	write := o.call.Write && o.cmd != nil
	switch {
	case !b.sent || !answered(err):
		// A connection may have died in the pool; another is worth one try.
		harmless := !b.sent || !write
		if harmless && mayRepeat && o.reconnects == 0 && connectionLost(err) {
			o.reconnects++
			return true
		}
		err = unanswered(err, b.sent, write)
	case redirect(err) && b.lane.routed:
		// The cluster client leaves a redirect in place when it has followed it
		// and then lost the connection.
		err = unanswered(err, true, write)
	case redirect(err) && mayRepeat && b.lane.client.cluster != nil:
		o.redirected = true
		return true
	case redis.IsTryAgainError(err) && mayRepeat:
		later := []op{*o}
		client := b.lane.client
		time.AfterFunc(time.Millisecond<<o.tries, func() { client.dispatch(later, false) })
		return false
	case o.cmd != nil && redis.HasErrorPrefix(err, "NOSCRIPT") && sendSource(o.cmd):
		return true
	default:
		err = o.refused(err, write)
	}
	o.end(err)
	return false
}

func (o *op) name() string {
	if o.cmd == nil {
		return "GET or PTTL"
	}
	return strings.ToUpper(o.cmd.Name())
}

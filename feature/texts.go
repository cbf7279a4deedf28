package feature

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// texts are the fields that HMGET answers with, still in Redis's protocol and
// without the list's header. go-redis's own decoding spends two allocations on each.
type texts string

const noText = "_\r\n"

var errNoTexts = errors.New("hotset: the reply to HMGET is no list of the fields asked for")

// cut splits the first field off. present is false for a missing one, and rest
// is as long as t if t does not start with a field.
func (t texts) cut() (text string, present bool, rest texts) {
	if len(t) < 4 || t[0] != '$' || t[1] == '-' {
		if strings.HasPrefix(string(t), "$-1\r\n") {
			return "", false, t[5:]
		}
		return "", false, texts(strings.TrimPrefix(string(t), noText))
	}
	size, at := 0, 1
	for ; at < len(t) && t[at]-'0' <= 9 && size <= len(t); at++ {
		size = size*10 + int(t[at]-'0')
	}
	if at += 2; at+size+2 > len(t) {
		return "", false, t
	}
	return string(t[at : at+size]), true, t[at+size+2:]
}

// textsOf encodes values, of which each is a string or nil.
func textsOf(values []any) texts {
	b := make([]byte, 0, 16*len(values))
	for _, value := range values {
		if text, present := value.(string); present {
			b = strconv.AppendInt(append(b, '$'), int64(len(text)), 10)
			b = append(append(append(b, "\r\n"...), text...), "\r\n"...)
		} else {
			b = append(b, noText...)
		}
	}
	return texts(b)
}

// A rawHMGET leaves its reply undecoded, unless that is an error. It is no use
// on Cluster, where go-redis must see a redirect as it reads it.
type rawHMGET struct {
	redis.RawCmd
	pttl redis.IntCmd // travels with it
	args []any        // of both
}

var rawHMGETs = sync.Pool{New: func() any { return new(rawHMGET) }}

// askTexts appends the HMGET of names, and the PTTL of key.
func askTexts(cmds []redis.Cmder, key any, names []any, cluster bool) []redis.Cmder {
	if cluster {
		return append(cmds, redis.NewSliceCmd(background, slices.Concat([]any{"hmget", key}, names)...), redis.NewIntCmd(background, "pttl", key))
	}
	c := rawHMGETs.Get().(*rawHMGET)
	c.args = append(append(c.args[:0], "pttl", key, "hmget", key), names...)
	c.pttl, c.RawCmd = *redis.NewIntCmd(background, c.args[:2:2]...), *redis.NewRawCmd(background, c.args[2:]...)
	return append(cmds, c, &c.pttl)
}

// SetErr is what go-redis calls once it has read the reply.
func (c *rawHMGET) SetErr(err error) {
	if reply := c.Val(); err == nil && len(reply) > 0 && reply[0] == '-' {
		err = refusal(bytes.TrimSpace(reply[1:]))
		c.SetVal(nil) // the command may be sent again
	}
	c.RawCmd.SetErr(err)
}

// A refusal is a redis.Error.
type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) RedisError()     {}

// takeTexts returns the replies to the commands of askTexts, which must not be used again.
func takeTexts(cmds []redis.Cmder) (all texts, pttl int64) {
	pttl = cmds[1].(*redis.IntCmd).Val()
	raw, ok := cmds[0].(*rawHMGET)
	if !ok {
		return textsOf(cmds[0].(*redis.SliceCmd).Val()), pttl
	}
	_, fields, _ := bytes.Cut(raw.Val(), []byte("\n"))
	rawHMGETs.Put(raw)
	return texts(fields), pttl
}

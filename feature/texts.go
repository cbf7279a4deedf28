package feature

import (
	"bytes"
	"errors"
	"strconv"
	"strings"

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

// split returns the first n fields and the rest, and reports whether there are as many.
func (t texts) split(n int) (first, rest texts, ok bool) {
	for rest = t; n > 0; n-- {
		_, _, after := rest.cut()
		if len(after) == len(rest) {
			return "", "", false
		}
		rest = after
	}
	return t[:len(t)-len(rest)], rest, true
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
type rawHMGET struct{ redis.RawCmd }

func newHMGET(args []any, cluster bool) redis.Cmder {
	if cluster {
		return redis.NewSliceCmd(background, args...)
	}
	return &rawHMGET{*redis.NewRawCmd(background, args...)}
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

// textsIn returns the reply to a command from newHMGET.
func textsIn(cmd redis.Cmder) texts {
	if raw, ok := cmd.(*rawHMGET); ok {
		_, fields, _ := bytes.Cut(raw.Val(), []byte("\n"))
		return texts(fields)
	}
	return textsOf(cmd.(*redis.SliceCmd).Val())
}

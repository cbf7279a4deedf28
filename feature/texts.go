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

// texts are the elements of a list that Redis answers with, still in its protocol
// and without the list's header. go-redis's own decoding spends up to two allocations on each.
type texts string

const noText = "_\r\n"

var errNoTexts = errors.New("feature: the reply is no list of what was asked for")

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

// pinned is the longest reply that its elements may share, and so keep in memory.
const pinned = 1 << 10

// list returns all elements, those of nested lists in turn. None may be missing.
func (t texts) list() ([]string, error) {
	all := make([]string, 0, min(strings.Count(string(t), "$")+strings.Count(string(t), ","), 2*shallow))
	for rest := t; rest != ""; {
		text, present, after := rest.cut()
		if kind := rest[0]; kind == '*' || kind == ',' { // RESP3's pairs and scores
			line, next, _ := strings.Cut(string(rest[1:]), "\r\n")
			if text, present, after = line, true, texts(next); kind == '*' {
				rest = after
				continue
			}
		}
		if !present {
			return nil, errNoTexts
		}
		if len(t) > pinned {
			text = strings.Clone(text)
		}
		all, rest = append(all, text), after
	}
	return all, nil
}

// textsOf encodes values, of which each is a string, a score, nil or a list of them.
func textsOf(values []any) texts { return texts(appendTexts(make([]byte, 0, 16*len(values)), values)) }

func appendTexts(b []byte, values []any) []byte {
	for _, value := range values {
		switch value := value.(type) {
		case string:
			b = strconv.AppendInt(append(b, '$'), int64(len(value)), 10)
			b = append(append(append(b, "\r\n"...), value...), "\r\n"...)
		case float64:
			b = append(strconv.AppendFloat(append(b, ','), value, 'g', -1, 64), "\r\n"...)
		case []any:
			b = appendTexts(b, value)
		default:
			b = append(b, noText...)
		}
	}
	return b
}

// A rawList leaves its reply undecoded, unless that is an error. It is no use
// on Cluster, where go-redis must see a redirect as it reads it.
type rawList struct {
	redis.RawCmd
	pttl redis.IntCmd // travels with it
	args []any        // of both
}

var rawLists = sync.Pool{New: func() any { return new(rawList) }}

// askTexts appends a command on key that answers with a list, and the PTTL of key.
func askTexts(cmds []redis.Cmder, cluster bool, command, key any, args ...any) []redis.Cmder {
	cmds = slices.Grow(cmds, 3)
	if cluster {
		return append(cmds, redis.NewSliceCmd(background, append([]any{command, key}, args...)...), redis.NewIntCmd(background, "pttl", key))
	}
	c := rawLists.Get().(*rawList)
	c.args = append(append(c.args[:0], "pttl", key, command, key), args...)
	c.pttl, c.RawCmd = *redis.NewIntCmd(background, c.args[:2:2]...), *redis.NewRawCmd(background, c.args[2:]...)
	return append(cmds, c, &c.pttl)
}

// SetErr is what go-redis calls once it has read the reply.
func (c *rawList) SetErr(err error) {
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
func takeTexts(cmds []redis.Cmder) (all texts, pttl int64, err error) {
	if err := firstError(cmds[:2]); err != nil {
		return "", 0, err
	}
	pttl = cmds[1].(*redis.IntCmd).Val()
	raw, ok := cmds[0].(*rawList)
	if !ok {
		return textsOf(cmds[0].(*redis.SliceCmd).Val()), pttl, nil
	}
	_, elements, _ := bytes.Cut(raw.Val(), []byte("\n"))
	all = texts(elements)
	rawLists.Put(raw)
	return all, pttl, nil
}

// takeList is takeTexts for a list in which nothing is missing.
func takeList(cmds []redis.Cmder) (list []string, pttl int64, err error) {
	all, pttl, err := takeTexts(cmds)
	if err == nil {
		list, err = all.list()
	}
	return list, pttl, err
}

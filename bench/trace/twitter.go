package trace

import (
	"bytes"
	"math"

	"github.com/cespare/xxhash/v2"
)

func twitterParser(l *lines) parser {
	var clock timeline
	return func() (Request, error) {
		line, err := l.next()
		if err != nil {
			return Request{}, err
		}
		req, seconds, ok := parseTwitter(line)
		if !ok {
			return Request{}, l.malformed(line, "a Twitter line (time, key, key size, value size, client, operation, TTL)")
		}
		if req.Time, err = clock.at(float64(seconds)); err != nil {
			return Request{}, l.errorf("%w", err)
		}
		return req, nil
	}
}

// parseTwitter takes fields from both ends, since a key may hold bare commas.
func parseTwitter(line []byte) (req Request, seconds uint64, ok bool) {
	stamp, key, _ := bytes.Cut(line, []byte(","))
	var tail [5][]byte // key size, value size, client, operation, TTL
	for i := len(tail) - 1; i >= 0; i-- {
		comma := bytes.LastIndexByte(key, ',')
		if comma < 1 {
			return req, 0, false
		}
		key, tail[i] = key[:comma], key[comma+1:]
	}
	seconds, okTime := parseUint(stamp)
	keySize, okKey := parseUint(tail[0])
	valueSize, okValue := parseUint(tail[1])
	ttl, okTTL := parseUint(tail[4])
	op, okOp := parseOp(string(tail[3]))
	req = Request{Key: xxhash.Sum64(key), Op: op, Size: uint32(keySize + valueSize)}
	if op == Set {
		req.TTL = lifetime(float64(ttl))
	}
	return req, seconds, okTime && okKey && okValue && okTTL && okOp && max(keySize, valueSize) <= math.MaxInt32
}

func isTwitterLine(line []byte) bool {
	_, _, ok := parseTwitter(line)
	return ok
}

// parseOp knows memcached's operations and the usual words for them.
func parseOp(word string) (Op, bool) {
	switch word {
	case "get", "gets", "read", "r", "head":
		return Get, true
	case "set", "add", "replace", "cas", "append", "prepend", "incr", "decr", "write", "w", "put", "post", "patch", "setex", "insert", "update":
		return Set, true
	case "delete", "del", "remove", "unlink":
		return Delete, true
	}
	return 0, false
}

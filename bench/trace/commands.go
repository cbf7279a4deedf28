package trace

import (
	"strconv"
	"strings"
	"time"
)

// effect emits the requests that a Redis command amounts to. There is at least
// one argument.
type effect func(m *monitor, args [][]byte)

const (
	readsOfOne = `get getrange substr strlen getbit bitcount bitpos bitfield_ro dump sort sort_ro
		hget hmget hgetall hexists hkeys hvals hlen hstrlen hrandfield hscan hgetex
		lindex llen lrange lpos scard sismember smismember smembers srandmember sscan
		zcard zcount zlexcount zrange zrangebylex zrangebyscore zrank zrevrange zrevrangebylex zrevrangebyscore
		zrevrank zscore zmscore zrandmember zscan geodist geohash geopos geosearch georadius georadius_ro
		georadiusbymember georadiusbymember_ro xlen xrange xrevrange json.get bf.exists bf.mexists`
	readsOfMany = "mget exists touch sinter sunion sdiff pfcount"
	updates     = `setnx setrange setbit bitfield append incr incrby incrbyfloat decr decrby
		hset hsetnx hsetex hmset hdel hgetdel hincrby hincrbyfloat lpush lpushx rpush rpushx lpop rpop lset linsert lrem ltrim
		sadd srem spop zadd zincrby zrem zpopmin zpopmax zremrangebylex zremrangebyrank zremrangebyscore
		pfadd pfmerge geoadd xadd xdel xtrim json.set bf.add bf.madd`
)

// redisOps are the commands that a table's row can stand for without their arguments.
var redisOps = func() map[string]Op {
	table := map[string]Op{}
	for op, names := range map[Op]string{Get: readsOfOne + " " + readsOfMany, Set: updates} {
		for name := range strings.FieldsSeq(names) {
			table[name] = op
		}
	}
	return table
}()

// redisCommands leaves out EVAL and FCALL: MONITOR shows a script's own calls.
var redisCommands = func() map[string]effect {
	table := map[string]effect{}
	add := func(e effect, names string) {
		for name := range strings.FieldsSeq(names) {
			table[name] = e
		}
	}
	add(firstKey(Get), readsOfOne)
	add(update, updates)
	add(firstKey(Set), "restore sinterstore sunionstore sdiffstore zinterstore zunionstore zdiffstore zrangestore")
	add(firstKey(Get, Set), "getset")
	add(firstKey(Get, Delete), "getdel")
	add(firstKey(Expire), "persist")
	add(firstKey(Delete), "delex")
	add(everyKey(Get, 1), readsOfMany)
	add(everyKey(Delete, 1), "del unlink")
	add(everyKey(Set, 2), "mset msetnx")
	add(countedKeys, "zinter zunion zdiff zintercard sintercard")
	add(rename, "rename renamenx")
	add(set, "set")
	add(getex, "getex")
	add(timed(Set, "ex"), "setex")
	add(timed(Set, "px"), "psetex")
	add(timed(Expire, "ex"), "expire")
	add(timed(Expire, "px"), "pexpire")
	add(timed(Expire, "exat"), "expireat")
	add(timed(Expire, "pxat"), "pexpireat")
	return table
}()

func firstKey(ops ...Op) effect {
	return func(m *monitor, args [][]byte) {
		for _, op := range ops {
			m.emit(op, 0, args[0])
		}
	}
}

// update is a write that changes a value in place.
func update(m *monitor, args [][]byte) {
	m.emit(Set, 0, args[0])
	m.keepTTL()
}

// keepTTL marks the current line's last request, if it has one.
func (m *monitor) keepTTL() {
	if n := len(m.queue); n > 0 {
		m.queue[n-1].KeepTTL = m.queue[n-1].Op == Set || m.queue[n-1].Op == Expire
	}
}

func everyKey(op Op, step int) effect {
	return func(m *monitor, args [][]byte) {
		for i := 0; i < len(args); i += step {
			m.emit(op, 0, args[i])
		}
	}
}

func countedKeys(m *monitor, args [][]byte) {
	if n, ok := parseUint(args[0]); ok && n < uint64(len(args)) {
		m.emit(Get, 0, args[1:1+n]...)
	}
}

func rename(m *monitor, args [][]byte) {
	m.emit(Delete, 0, args[0])
	m.emit(Set, 0, args[1:]...)
}

// timed is a command whose second argument is a time, in one of SET's units.
func timed(op Op, unit string) effect {
	return func(m *monitor, args [][]byte) {
		if len(args) > 1 {
			m.emitTimed(op, args[0], unit, args[1])
		}
		if op == Expire && len(args) > 2 && strings.EqualFold(string(args[2]), "nx") {
			m.keepTTL()
		}
	}
}

func set(m *monitor, args [][]byte) {
	var unit string
	var amount []byte
	keep := false
	for i := 2; i < len(args); i++ {
		switch option := strings.ToLower(string(args[i])); option {
		case "get":
			m.emit(Get, 0, args[0])
		case "keepttl", "nx":
			keep = true
		case "ifeq", "ifne", "ifdeq", "ifdne":
			i++
		case "ex", "px", "exat", "pxat":
			if i++; i < len(args) {
				unit, amount = option, args[i]
			}
		}
	}
	if unit == "" {
		m.emit(Set, 0, args[0])
	} else {
		m.emitTimed(Set, args[0], unit, amount)
	}
	if keep {
		m.keepTTL()
	}
}

func getex(m *monitor, args [][]byte) {
	m.emit(Get, 0, args[0])
	switch len(args) {
	case 2: // PERSIST
		m.emit(Expire, 0, args[0])
	case 3:
		m.emitTimed(Expire, args[0], strings.ToLower(string(args[1])), args[2])
	}
}

// emitTimed emits nothing for a time that Redis would refuse, and a Delete for
// one that has passed.
func (m *monitor) emitTimed(op Op, key []byte, unit string, amount []byte) {
	n, err := strconv.ParseInt(string(amount), 10, 64)
	if err != nil || op == Set && n <= 0 {
		return
	}
	seconds := float64(n)
	if strings.HasPrefix(unit, "p") {
		seconds *= time.Millisecond.Seconds()
	}
	if strings.HasSuffix(unit, "at") {
		seconds -= m.line.seconds
	}
	if seconds <= 0 {
		op = Delete
	}
	m.emit(op, lifetime(seconds), key)
}

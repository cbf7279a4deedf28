package feature

import (
	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

// luaEdit applies the edit that starts at ARGV[at]: ms, the number of fields to
// remove or -1 for all, their names, and then names and texts to set. It sets
// before it removes, or a hash that fell empty in between would lose its deadline.
const luaEdit = `
local ms, gone = ARGV[at], tonumber(ARGV[at + 1])
local last = at + 1 + math.max(gone, 0)
if gone < 0 then redis.call('UNLINK', k) end
for i = last + 1, #ARGV, 200 do redis.call('HSET', k, unpack(ARGV, i, math.min(i + 199, #ARGV))) end
for i = at + 2, last, 200 do redis.call('HDEL', k, unpack(ARGV, i, math.min(i + 199, last))) end` + luaExpire + `return 1`

// luaComplete answers nil unless the hash holds a complete profile, by the
// required and the known fields in ARGV[1] and ARGV[2].
const luaComplete = luaTexts + `
local complete = ARGV[1] ~= '' or redis.call('HGET', k, MARK) == '` + emptyMarker + `' or ARGV[2] == '' and unmarked() > 0
for _, v in ipairs(texts(ARGV[1])) do complete = complete and v end
if ARGV[1] == '' then for _, v in ipairs(texts(ARGV[2])) do complete = complete or v end end
if not complete then return false end
`

// A partial is a script that changes some fields, in two versions.
type partial struct {
	always     *wire.Script
	ifComplete *wire.Script // for a cache with a loader
}

// newPartial takes a body whose arguments start at ARGV[at].
func newPartial(body string) partial {
	return partial{
		always:     wire.NewScript(luaMarker + `local at = 1` + body),
		ifComplete: wire.NewScript(luaMarker + luaComplete + `local at = 3` + body),
	}
}

var (
	// an edit
	hashEdit = newPartial(luaEdit)

	// ms, field, by, low, high: takes a step. HINCRBYFLOAT turns "28.0" into "28"
	// and, unlike HSET, keeps the field's TTL; only Kvrocks needs the HSET.
	hashStep = newPartial(luaInteger + `
local ms, field = ARGV[at], ARGV[at + 1]
local v = redis.call('HGET', k, field) or '0'
local n = integer(v)
if not n or less(n, ARGV[at + 3]) or less(ARGV[at + 4], n) then return n or '' end
if n ~= v then
  redis.call('HINCRBYFLOAT', k, field, '0')
  if redis.call('HGET', k, field) ~= n then redis.call('HSET', k, field, n) end
end
redis.call('HINCRBY', k, field, ARGV[at + 2])
redis.call('HDEL', k, MARK)` + luaExpire + `return n`)

	// ms, field, by, limit. It answers with the sum, "" for no finite number, or "over".
	hashStepFloat = newPartial(`
local ms, field = ARGV[at], ARGV[at + 1]
local v = redis.call('HGET', k, field) or '0'
local n = string.find(v, '^[%d.eE+-]+$') and tonumber(v)
if not n then return '' end
if math.abs(n + ARGV[at + 2]) > ARGV[at + 3] + 0 then return 'over' end
local sum = redis.call('HINCRBYFLOAT', k, field, ARGV[at + 2])
redis.call('HDEL', k, MARK)` + luaExpire + `return sum`)
)

// write returns the command that runs script with the arguments in head and
// then e. Like every write, it cancels a lease. whole says that e is a complete profile.
func (h *hash[V]) write(script *wire.Script, key string, e *edit, whole bool, ms int64, head ...any) *redis.Cmd {
	args := make([]any, 0, 9+len(head)+len(e.remove)+len(e.set))
	args = append(append(args, "evalsha", script.SHA(), 1, key), head...)
	markEmpty := whole && h.loads && len(e.set) == 0
	switch {
	case e.replace:
		args = append(args, ms, -1)
	case markEmpty:
		args = append(append(args, ms, len(e.remove)), e.remove...)
	default:
		args = append(append(args, ms, len(e.remove)+1, markerField), e.remove...)
	}
	if markEmpty {
		args = append(args, markerField, emptyMarker)
	}
	return redis.NewCmd(background, append(args, e.set...)...)
}

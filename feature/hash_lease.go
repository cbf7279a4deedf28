package feature

import (
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/tier"
	"github.com/hotset-cache/hotset/internal/wire"
)

// A lease must be a field, or another program's HSET would fail with WRONGTYPE.
// That HSET then leaves the lease in place, so the lease records a digest of
// the profile's fields, and a fill that finds another digest stores nothing.
// An absence ends in the same way.
//
// The marker is one of:
//
//	lease <token> <digest> <life> <deadline>
//	absent <digest> <life> <deadline>
//	empty
//
// A marker that is alone in its hash ends with the key. Beside other fields the
// key's TTL is not the marker's to change, and it ends at its deadline on the
// reader's clock. A wrong clock costs an extra load or a wait, never a wrong value.
const (
	markerField = wire.Reserved + "v1"
	emptyMarker = "empty" // a complete profile that has no fields
	digestSize  = 2 * sha1.Size
)

const luaMarker = `local k, MARK = KEYS[1], '` + markerField + `'
`

// texts returns the fields that a list with commas names, and the names.
const luaTexts = `
local function texts(list)
  local names = {}
  for name in string.gmatch(list, '[^,]+') do names[#names + 1] = name end
  return #names > 0 and redis.call('HMGET', k, unpack(names)) or names, names
end
local function unmarked() return redis.call('HLEN', k) - redis.call('HEXISTS', k, MARK) end
`

const luaLease = luaMarker + luaTexts + `
local mark = redis.call('HGET', k, MARK) or ''
local token, began = string.match(mark, '^lease (%S+) (%S+)')
local function digest(known)
  local parts, names = texts(known)
  for i, v in ipairs(parts) do parts[i] = v and names[i] .. ',' .. #v .. ':' .. v or '' end
  if known == '' and unmarked() > 0 then parts[1] = '+' end
  return redis.sha1hex(table.concat(parts))
end
local function put(marker, ms)
  redis.call('HSET', k, MARK, marker)
  if unmarked() == 0 then` + luaExpire + `end
  return 1
end
`

// luaHeld ends a script unless the lease of the token in ARGV[1] stands, and
// nobody has written the fields that ARGV[2] lists.
const luaHeld = luaLease + `
if token ~= ARGV[1] then return 0 end
if began ~= digest(ARGV[2]) then redis.call('HDEL', k, MARK) return 0 end
`

var (
	// marker seen, digest seen, known, lease, ms
	hashClaim = wire.NewScript(luaLease + `
if mark ~= '' and mark ~= ARGV[1] or digest(ARGV[3]) ~= ARGV[2] then return 0 end
return put(ARGV[4], ARGV[5])`)

	// token, known, the words before the digest and those after it, ms
	hashMark = wire.NewScript(luaHeld + `return put(ARGV[3] .. ' ' .. began .. ' ' .. ARGV[4], ARGV[5])`)

	// token
	hashRelease = wire.NewScript(luaLease + `return token == ARGV[1] and redis.call('HDEL', k, MARK) or 0`)

	// token, known, an edit
	hashFill = wire.NewScript(luaHeld + `local at = 3` + luaEdit)
)

// digest is the script's function of that name, for the texts that were read.
// Missing fields add nothing, so releases with different structs agree on an empty hash.
func (s *schema) digest(fields texts) string {
	var parts []byte
	for i := range s.fields {
		text, present, rest := fields.cut()
		if fields = rest; present {
			parts = fmt.Appendf(parts, "%s,%d:%s", s.fields[i].name, len(text), text)
		}
	}
	sum := sha1.Sum(parts) // the one hash that scripts have
	return hex.EncodeToString(sum[:])
}

// term returns the life and the deadline of a marker that lasts for d.
func term(d time.Duration) string {
	life := tier.Millis(min(d, longestMarker))
	return fmt.Sprintf("%d %d", life, time.Now().UnixMilli()+life)
}

const longestMarker = 10 * 365 * 24 * time.Hour

// timeLeft returns how long a marker with a term still stands, in a key with ttl left.
func timeLeft(life, deadline string, ttl time.Duration) time.Duration {
	millis, _ := strconv.ParseInt(life, 10, 64)
	end, _ := strconv.ParseInt(deadline, 10, 64)
	full := lifeOf(millis)
	if ttl >= 0 && ttl <= full {
		return ttl
	}
	if left := time.Until(time.UnixMilli(end)); left/2 <= full { // or else a clock is far off
		return left
	}
	return 0
}

// marked completes r, the reply for a hash that holds no usable profile, by what its marker says.
func (h *hash[V]) marked(r tier.Reply[V], mark string, fields texts, ttl time.Duration) tier.Reply[V] {
	if !h.loads || r.State == tier.Failed {
		return r
	}
	sum := h.digest(fields)
	if words := strings.Fields(mark); len(words) >= 4 {
		unwritten := words[len(words)-3] == sum
		switch left := timeLeft(words[len(words)-2], words[len(words)-1], ttl); {
		case left <= 0:
		case words[0] == "lease" && unwritten:
			return tier.Reply[V]{State: tier.Leased, Seen: words[1], TTL: left}
		case words[0] == "lease": // that load is older than a write: without its token, this read cannot share it
			return tier.Reply[V]{State: tier.Leased, TTL: left}
		case words[0] == "absent" && unwritten:
			return tier.Reply[V]{State: tier.Absent, TTL: left}
		}
	}
	r.Seen = sum + mark
	return r
}

func (h *hash[V]) Claim(key, token string, d time.Duration, seen *tier.Reply[V]) *redis.Cmd {
	sum, mark := seen.Seen[:digestSize], seen.Seen[digestSize:]
	return hashClaim.Cmd(1, key, mark, sum, h.known, "lease "+token+" "+sum+" "+term(d), tier.Millis(d))
}

func (h *hash[V]) Renew(key, token string, d time.Duration) *redis.Cmd {
	return hashMark.Cmd(1, key, token, h.known, "lease "+token, term(d), tier.Millis(d))
}

func (*hash[V]) Release(key, token string) *redis.Cmd { return hashRelease.Cmd(1, key, token) }

func (h *hash[V]) FillAbsent(key, token string, ttl time.Duration) *redis.Cmd {
	if ttl == 0 {
		return h.Release(key, token)
	}
	return hashMark.Cmd(1, key, token, h.known, "absent", term(ttl), tier.Millis(ttl))
}

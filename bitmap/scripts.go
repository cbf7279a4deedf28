package bitmap

import (
	_ "embed" // for the Lua sources
	"strconv"
	"strings"

	"github.com/hotset-cache/hotset/internal/wire"
)

// The functions that scripts share. Each file uses only those above it.
var (
	//go:embed lua/frame.lua
	luaFrame string
	//go:embed lua/find.lua
	luaFind string
	//go:embed lua/enrol.lua
	luaEnrol string
	//go:embed lua/pages.lua
	luaPages string
	//go:embed lua/reader.lua
	luaReader string
	//go:embed lua/change.lua
	luaChange string

	//go:embed lua/head.lua
	luaHead string
)

var headScript = wire.NewScript(luaHead)

// A script applies one kind of operation, any number of times, to one shard.
type script struct {
	*wire.Script
	arity  int // arguments an operation
	writes bool
}

const (
	reads  = false
	writes = true
)

// newScript joins the frame, the shared functions that body needs, and body,
// a Lua function of the named parameters.
func newScript(writes bool, shared, params, body string) script {
	arity := strings.Count(params, ",") + 1
	source := luaFrame + shared + "return each(" + strconv.Itoa(arity) + ", function(" + params + ")" + body + "\nend)"
	source = strings.NewReplacer(
		"PAGE_BYTES", strconv.Itoa(pageBytes),
		"STEP_BYTES", strconv.Itoa(stepBytes),
		"BUCKET_BYTES", strconv.Itoa(bucketBytes),
		"MAX_BUCKETS", strconv.Itoa(maxBuckets),
		"MAX_FIELDS", strconv.Itoa(maxFields),
	).Replace(source)
	return script{wire.NewScript(source), arity, writes}
}

// evenIfFull begins the scripts that remove records. A full server judges a script
// by its first write, and allows an UNLINK, here of the key that never exists.
const evenIfFull = "redis.call('UNLINK', KEYS[2])\n"

// putScript sets or clears one bit. how is the lane and the bit, as digits.
var putScript = newScript(writes, luaFind+luaEnrol+luaPages+luaChange, "tag, series, how", `
  local lane, bit = byte(how, 1, 2)
  lane, bit = lane - 48, bit == 49 and '1' or '0'
  if h[4] and expired(series, lane) then error('HS_EXPIRED ' .. h[4], 0) end
  local ordinal = bit == '1' and enrol(tag) or find(tag)
  return ordinal and put(series, ordinal, lane, bit) or 0`)

// peekScript returns a user's byte in a flag, or in spans from last backwards.
// how is three bytes: the number of series, the least first byte after which to
// go on, and the least later one.
var peekScript = newScript(reads, luaFind+luaPages+luaReader+"local before = {}\n", "tag, series, how", `
  local ordinal, out = find(tag), ''
  if not ordinal then return out end
  local spans, least, later = byte(how, 1, 3)
  local peek = reader(ordinal, width(series))
  for i = 1, spans do
    local bits = peek(series)
    out = out .. string.char(bits)
    if bits < least or i == spans then break end
    before[series] = before[series] or format('d:%d', tonumber(sub(series, 3)) - 1)
    series, least = before[series], later
  end
  return out`)

// historyScript returns every series of a kind in which a user has bits, each
// followed by the bits and a NUL byte.
var historyScript = newScript(reads, luaFind+luaPages+luaReader+"local all = {}\n", "tag, _, kind", `
  local ordinal, out = find(tag), {}
  if not ordinal then return '' end
  if not all[kind] then
    all[kind] = {}
    for _, series in ipairs(call('HKEYS', head)) do
      if sub(series, 1, 2) == kind then table.insert(all[kind], series) end
    end
  end
  local peek, list, char, n = reader(ordinal, width(kind)), all[kind], string.char, 0
  for i = 1, #list do
    local bits = peek(list[i])
    if bits > 0 then out[n + 1], out[n + 2], n = list[i], char(bits, 0), n + 2 end
  end
  return table.concat(out)`)

// eraseScript clears a user's bits and then forgets the user. It reads every
// page first, so that a lost one stops it before anything has changed.
var eraseScript = newScript(writes, evenIfFull+luaFind+luaPages+luaReader+luaChange, "tag", `
  local ordinal, key, entries, from = find(tag)
  if not ordinal then return 0 end
  local held, peek = {}, {[1] = reader(ordinal, 1), [8] = reader(ordinal, 8)}
  for _, series in ipairs(call('HKEYS', head)) do
    if sub(series, 2, 2) == ':' then held[series] = peek[width(series)](series) end
  end
  for series, bits in pairs(held) do
    for lane = 0, bits > 0 and 7 or -1 do
      if math.floor(bits / 2 ^ (7 - lane)) % 2 == 1 then put(series, ordinal, lane, '0') end
    end
  end
  call('SET', key, sub(entries, 1, from - 1) .. sub(entries, from + #tag + 4))
  dirty.erased = ARGV[2]
  return 1`)

var roomScript = newScript(writes, luaFind+luaEnrol, "more", `
  return makeRoom(tonumber(more)) and 1 or 0`)

// enrolScript returns the ordinals of distinct tags, given end to end. Those that
// come together and share a bucket share one reading and writing of it.
var enrolScript = newScript(writes, luaFind+luaEnrol, "tags", `
  makeRoom(0)
  local out, new, at, key, entries = {}, {}
  for tag in tags:gmatch('\255[^\255]+') do
    local n = bucketOf(tag)
    if n ~= at then
      if #new > 0 then add(key, entries, table.concat(new), #new) end
      new, at, key, entries = {}, n, readBucket(n)
    end
    local ordinal = search(entries, tag)
    if not ordinal then
      ordinal = users + #new
      new[#new + 1] = entryOf(tag, ordinal)
    end
    out[#out + 1] = ordinal
  end
  if #new > 0 then add(key, entries, table.concat(new), #new) end
  return out`)

// swapScript replaces bytes of one page if they are still old, and otherwise
// returns them. The first four arguments are a guard.
var swapScript = newScript(writes, luaFind+luaPages+luaChange, "field, value, tag, ordinal, series, at, old, new, deltas", `
  if get(field) ~= value or tag ~= '' and find(tag) ~= tonumber(ordinal) then error('HS_STALE guard', 0) end
  if h[4] and expired(series, 7) then return 1 end
  local key, last = reach(series, tonumber(at) + #new - 1)
  local now = call('GETRANGE', key, last + 1 - #new, last)
  if now ~= old then return now end
  call('SETRANGE', key, last + 1 - #new, new)
  local lane = 0
  for delta in deltas:gmatch('%S+') do
    if delta ~= '0' then count(series, lane, tonumber(delta)) end
    lane = lane + 1
  end
  return 1`)

var dropScript = newScript(writes, luaPages, "series", `
  for at = 0, extent(series) - 1, PAGE_BYTES do call('UNLINK', (page(series, at))) end
  return call('HDEL', head, series)`)

var horizonScript = newScript(writes, evenIfFull, "day", `
  if not h[4] or tonumber(h[4]) < tonumber(day) then dirty.horizon = day end
  return 1`)

// mendPagesScript replaces the lost pages of a series by empty ones, and
// returns their keys.
var mendPagesScript = newScript(writes, luaPages, "series", `
  local size, out = extent(series), {}
  for at = 0, size - 1, PAGE_BYTES do
    local key, want = page(series, at), math.min(PAGE_BYTES, size - at)
    if redis.pcall('STRLEN', key) ~= want then
      call('SET', key, string.rep('\0', want))
      dirty[series] = ARGV[2] .. sub(get(series), 11, 20) .. string.rep(' ?????????', width(series))
      out[#out + 1] = key
    end
  end
  return out`)

// recountScript stores the counts of a series as of a stamp. If the series has
// changed since, they become unknown, and readers count the pages instead.
var recountScript = newScript(writes, luaPages, "series, stamp, counts", `
  local state = get(series)
  if not state then return 0 end
  if sub(state, 1, 10) ~= stamp then counts = string.rep(' ?????????', width(series)) end
  dirty[series] = ARGV[2] .. sub(state, 11, 20) .. counts
  return 1`)

// mendBucketScript empties a bucket that is still as it was seen.
var mendBucketScript = newScript(writes, "", "key, seen", `
  local now = redis.pcall('GET', key)
  if type(now) ~= 'string' or now == seen then
    call('SET', key, '\255\255')
    dirty.erased = ARGV[2]
  end
  return 1`)

// sweepScript deletes a key unless it is of the present epoch.
var sweepScript = newScript(writes, "", "key", `
  return sub(key, 1, #prefix) ~= prefix and call('UNLINK', key) or 0`)

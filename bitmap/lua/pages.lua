-- A series is a string of bits cut into pages. Its field in the head has fixed
-- columns: the stamp, the extent in bytes, and the count of each lane.
local function extent(series)
  local state = get(series)
  return state and tonumber(sub(state, 12, 20)) or 0
end

local function width(series) return byte(series) == 100 and 8 or 1 end

-- page returns the key that holds a byte of a series, and its place there.
local function page(series, at)
  local offset = at % PAGE_BYTES
  return format('%s%s:%d', prefix, series, (at - offset) / PAGE_BYTES), offset
end

-- peek returns a user's bits in a series, the first lane as 128.
local function peek(series, ordinal)
  local flag = width(series) == 1
  local at = flag and math.floor(ordinal / 8) or ordinal
  local key, offset = page(series, at)
  offset = format('%d', offset)
  local bits = byte(call('GETRANGE', key, offset, offset), 1)
  if not bits then
    if at < extent(series) then error('HS_LOST ' .. key, 0) end
    return 0
  end
  return flag and math.floor(bits / 2 ^ (7 - ordinal % 8)) % 2 * 128 or bits
end

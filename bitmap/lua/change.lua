-- restate replaces nine digits of a series' field and renews its stamp.
local function restate(series, column, n)
  local state = get(series)
  dirty[series] = format('%s%s%09d%s', ARGV[2], sub(state, 11, column - 1), n, sub(state, column + 9))
end

-- count adds to a lane's count. One that is unknown stays so.
local function count(series, lane, delta)
  local state, column = get(series), 22 + lane * 10
  local n = tonumber(sub(state, column, column + 8))
  if n then restate(series, column, n + delta) else dirty[series] = ARGV[2] .. sub(state, 11) end
end

-- grow extends a series over a byte. Pages are written whole, since Redis
-- doubles the memory of a string that it has to extend.
local function grow(series, size, at)
  if size == 0 and call('HLEN', head) >= MAX_FIELDS then error('HS_FULL series', 0) end
  local goal = at - at % STEP_BYTES + STEP_BYTES
  while size < goal do
    local key, have = page(series, size)
    local old = have > 0 and call('GET', key) or ''
    if #old ~= have then error('HS_LOST ' .. key, 0) end
    local more = math.min(PAGE_BYTES - have, goal - size)
    call('SET', key, old .. string.rep(string.rep('\0', STEP_BYTES), more / STEP_BYTES))
    if size == 0 then
      dirty[series] = ARGV[2] .. string.rep(' 000000000', 1 + width(series))
      call('HSET', head, series, dirty[series])
    end
    size = size + more
    restate(series, 12, size)
  end
end

-- reach is page for a writer, who must not bring a lost page back empty.
local function reach(series, at)
  local key, offset = page(series, at)
  if call('STRLEN', key) <= offset then
    local size = extent(series)
    if at < size then error('HS_LOST ' .. key, 0) end
    grow(series, size, at)
  end
  return key, offset
end

local function expired(series, lane)
  return h[4] and width(series) == 8 and tonumber(sub(series, 3)) * 8 + lane < tonumber(h[4])
end

-- put stores one bit, '0' or '1', and returns 1 if that changed it.
local function put(series, ordinal, lane, bit)
  local position = ordinal * width(series) + lane
  local at = (position - position % 8) / 8
  if bit == '0' and at >= extent(series) then return 0 end
  local key, offset = reach(series, at)
  local delta = (bit == '1' and 1 or 0) - call('SETBIT', key, format('%d', offset * 8 + position % 8), bit)
  if delta ~= 0 then count(series, lane, delta) end
  return delta * delta
end

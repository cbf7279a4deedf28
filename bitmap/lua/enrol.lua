local users, bytes

-- split adds one bucket, with its share of the entries of the next in turn.
local function split()
  if buckets >= MAX_BUCKETS then error('HS_FULL users', 0) end
  local key, stay, move = bucketPrefix .. format('%d', buckets - level), {}, {}
  local entries = call('GET', key) or ''
  if sub(entries, -2) ~= '\255\255' then error('HS_LOST ' .. key, 0) end
  for entry in entries:gmatch('\255[^\255]+') do
    local a, b, c = byte(entry, 2, 4)
    local side = (a + b * 128 + c * 16384) % (level * 2) == buckets and move or stay
    side[#side + 1] = entry
  end
  call('SET', bucketPrefix .. format('%d', buckets), table.concat(move) .. '\255\255')
  call('SET', key, table.concat(stay) .. '\255\255')
  buckets = buckets + 1
  if buckets == level * 2 then level = buckets end
  dirty.buckets = format('%d', buckets)
end

-- enrol returns a user's ordinal, and hands a new user the next one.
local function enrol(tag)
  local ordinal, key, entries = find(tag)
  if ordinal then return ordinal end
  if not users then
    users, bytes = get('size'):match('(%d+) (%d+)')
    users, bytes = tonumber(users), tonumber(bytes)
  end
  while bytes + #tag + 4 > buckets * BUCKET_BYTES do
    split()
    ordinal, key, entries = find(tag)
  end
  local a, b, c = users % 128, users % 16384, users % 2097152
  local tail = tag .. string.char(a, (b - a) / 128, (c - b) / 16384, (users - c) / 2097152, 255, 255)
  -- Redis doubles the memory of a string that outgrows its allocation, which
  -- is a multiple of 64 bytes with 6 of its own. Only then is it written whole.
  if (#entries + 5) % 64 + #tag + 4 < 64 and #entries > 256 then
    call('SETRANGE', key, format('%d', #entries - 2), tail)
  else
    call('SET', key, sub(entries, 1, -3) .. tail)
  end
  users, bytes, dirty.size = users + 1, bytes + #tag + 4, true
  settleSize = settleSize or function() dirty.size = format('%d %d', users, bytes) end
  return users - 1
end

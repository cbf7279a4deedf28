-- split adds one bucket, with its share of the entries of the next in turn.
local function split()
  if buckets >= MAX_BUCKETS then error('HS_FULL users', 0) end
  local key, entries = bucket(buckets - level)
  local stay, move = {}, {}
  for entry in entries:gmatch('\255[^\255]+') do
    local side = hash(entry) % (level * 2) == buckets and move or stay
    side[#side + 1] = entry
  end
  call('SET', format('%su:%d', prefix, buckets), table.concat(move) .. '\255\255')
  call('SET', key, table.concat(stay) .. '\255\255')
  buckets = buckets + 1
  if buckets == level * 2 then level = buckets end
  dirty.buckets = format('%d', buckets)
end

-- enrol returns a user's ordinal, and hands a new user the next one.
local function enrol(tag)
  local ordinal, key, entries = find(tag)
  if ordinal then return ordinal end
  local users, bytes = get('size'):match('(%d+) (%d+)')
  users, bytes = tonumber(users), tonumber(bytes) + #tag + 4
  while bytes > buckets * BUCKET_BYTES do
    split()
    ordinal, key, entries = find(tag)
  end
  local floor = math.floor
  local digits = string.char(users % 128, floor(users / 128) % 128, floor(users / 16384) % 128, floor(users / 2097152))
  call('SET', key, tag .. digits .. entries)
  dirty.size = format('%d %d', users + 1, bytes)
  return users
end

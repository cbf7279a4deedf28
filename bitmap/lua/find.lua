-- The dictionary is a linear hash table whose buckets are strings of entries.
local buckets, level = tonumber(h[3]), 1
while level * 2 <= buckets do level = level * 2 end

local function hash(entry)
  local a, b, c = byte(entry, 2, 4)
  return a + b * 128 + c * 16384
end

local function bucket(n)
  local key = format('%su:%d', prefix, n)
  local entries = call('GET', key)
  if not entries or sub(entries, -2) ~= '\255\255' then error('HS_LOST ' .. key, 0) end
  return key, entries
end

-- find returns a user's ordinal or false, the bucket, and the entry's place.
local function find(tag)
  local n = hash(tag) % (level * 2)
  local key, entries = bucket(n < buckets and n or n - level)
  local from, to = entries:find(tag, 1, true)
  if not from then return false, key, entries end
  local a, b, c, d = byte(entries, to + 1, to + 4)
  return a + b * 128 + c * 16384 + d * 2097152, key, entries, from
end

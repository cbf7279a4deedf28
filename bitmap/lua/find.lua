-- The dictionary is a linear hash table whose buckets are strings of entries.
-- level is the highest power of two that is not above buckets.
local buckets, bucketPrefix = tonumber(h[3]), prefix .. 'u:'
local level = 2 ^ (select(2, math.frexp(buckets)) - 1)

-- find returns a user's ordinal or false, the bucket, and the entry's place.
local function find(tag)
  local a, b, c = byte(tag, 2, 4)
  local n = (a + b * 128 + c * 16384) % (level * 2)
  local key = bucketPrefix .. format('%d', n < buckets and n or n - level)
  local entries = call('GET', key) or ''
  local from, to = entries:find(tag, 1, true)
  if from and to + 4 < #entries then
    local w, x, y, z = byte(entries, to + 1, to + 4)
    return w + x * 128 + y * 16384 + z * 2097152, key, entries, from
  end
  if sub(entries, -2) ~= '\255\255' then error('HS_LOST ' .. key, 0) end
  return false, key, entries
end

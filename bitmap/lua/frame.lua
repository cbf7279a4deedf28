-- Every script on an open shard begins here. KEYS[1] is the head, ARGV[1] the
-- layout's version, ARGV[2] a stamp never used before, ARGV[3] the epoch that
-- the caller last saw, if any; operations follow.
-- A nil reply means that the shard is not open, and that nothing was done.
local call, format, sub, byte = redis.call, string.format, string.sub, string.byte
local head = KEYS[1]
local h = redis.pcall('HMGET', head, 'version', 'epoch', 'buckets', 'horizon', 'new')
if h[1] ~= ARGV[1] or not h[2] or h[5] and ARGV[3] ~= h[2] and ARGV[3] ~= '' then return false end
local prefix = head .. ':' .. h[2] .. ':'

-- Fields of the head are read once, and written when the script ends.
-- What changes with every operation is turned into text only then, by these.
local known, dirty, settleSize, settleCounts = {}, {}, nil, nil
local function get(field)
  local value = dirty[field] or known[field]
  if value == nil then
    value = call('HGET', head, field)
    known[field] = value
  end
  return value
end

-- each applies op to every group of arity arguments, and replies with the epoch
-- and horizon, then the results. Operations come from different callers, so one
-- that fails does not stop the rest. A refusal by the server (OOM, READONLY)
-- comes at the first write and is the whole reply, for the client to act on.
local function each(arity, op)
  local out, n, args, pcall, unpack = {h[2] .. ' ' .. (h[4] or '')}, 1, ARGV, pcall, unpack
  for i = 4, #args, arity do
    local ok, result = pcall(op, unpack(args, i, i + arity - 1))
    if not ok then
      local why = type(result) == 'table' and result.err or result
      if why:find('WRONGTYPE', 1, true) then why = 'HS_LOST a key under ' .. prefix end
      result = {err = why}
      if sub(why, 1, 3) ~= 'HS_' and next(dirty) == nil then return result end
    end
    n = n + 1
    out[n] = result
  end
  if settleSize then settleSize() end
  if settleCounts then settleCounts() end
  for field, value in pairs(dirty) do call('HSET', head, field, value) end
  return out
end

-- The steps that open a shard. KEYS[1] is the head; ARGV[1] is the layout's
-- version and ARGV[2] the step. Each replies with the version, the epoch and
-- the anchor's copy of the epoch, as they are afterwards.
local head, anchor, step = KEYS[1], KEYS[1] .. ':epoch', ARGV[2]
local function look()
  local h, copy = redis.pcall('HMGET', head, 'version', 'epoch'), redis.pcall('GET', anchor)
  return {h[1] or '', h[2] or '', type(copy) == 'string' and copy or ''}
end
local now = look()
local version, epoch, copy = now[1], now[2], now[3]
if version ~= '' and version ~= ARGV[1] then return now end

if step == 'announce' and version == '' and copy == '' then
  redis.call('HSET', head, 'version', ARGV[1])
elseif step == 'begin' and version ~= '' and epoch == '' and copy == ''
    or step == 'abandon' and epoch == '' and copy == '' or step == 'clear' then
  if step == 'clear' then redis.call('UNLINK', anchor) end -- as a first write, it gets past a full server
  redis.call('SET', head .. ':' .. ARGV[3] .. ':u:0', '\255\255')
  redis.call('SET', anchor, ARGV[3])
  redis.call('UNLINK', head)
  redis.call('HSET', head, 'version', ARGV[1], 'epoch', ARGV[3], 'buckets', '1', 'size', '0 0', 'erased', ARGV[3])
  if step == 'begin' then redis.call('HSET', head, 'new', '1') end
elseif step == 'anchor' and epoch == '' and copy == '' then
  redis.call('SET', anchor, ARGV[3])
elseif step == 'salvage' and epoch == '' and copy == ARGV[3] then
  if version == '' then redis.call('UNLINK', head) end
  redis.call('HSET', head, 'version', ARGV[1], unpack(ARGV, 4))
elseif step == 'accept' and epoch ~= '' then
  redis.call('SET', anchor, epoch)
  redis.call('HDEL', head, 'new')
end
return look()

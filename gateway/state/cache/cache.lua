-- KEYS[1] is the log of recent purges: each one's tags, scored by its stamp. A value is a hash of `tags` and `value`.
local purges, operation = KEYS[1], ARGV[1]

local function has_all(tags, named)
  for tag in string.gmatch(named, '%x+') do
    if not string.find(tags, tag, 1, true) then return false end
  end
  return true
end

local function latest_stamp()
  return redis.call('ZREVRANGE', purges, 0, 0, 'WITHSCORES')[2] or '0'
end

-- KEYS: the lease, then the values. ARGV: who wants the lease (or nobody), and for how long.
if operation == 'get' then
  local reply, missing = {latest_stamp(), false}, false
  for i = 3, #KEYS do
    reply[i] = redis.call('HGET', KEYS[i], 'value')
    missing = missing or not reply[i]
  end
  if missing and ARGV[2] ~= '' then
    local holder = redis.call('GET', KEYS[2])
    if holder and holder ~= ARGV[2] then
      reply[2] = holder
    else
      redis.pcall('SET', KEYS[2], ARGV[2], 'PX', ARGV[3]) -- a server that is full still answers
    end
  end
  return reply
end

-- KEYS: the values. ARGV: their stamp, the most purges to check, their tags, their lifetime, then the values.
if operation == 'put' then
  local missed = redis.call('ZRANGEBYSCORE', purges, '(' .. ARGV[2], '+inf')
  if #missed > tonumber(ARGV[3]) then return 0 end
  for _, named in ipairs(missed) do
    if has_all(ARGV[4], named) then return 0 end
  end
  for i = 2, #KEYS do
    redis.call('HSET', KEYS[i], 'tags', ARGV[4], 'value', ARGV[i + 4])
    redis.call('PEXPIRE', KEYS[i], ARGV[5])
  end
  return 1
end

-- KEYS: a lease. ARGV: its holder, and how much longer it lasts; 0 ends it.
if operation == 'extend' then
  if redis.call('GET', KEYS[2]) == ARGV[2] then redis.call('PEXPIRE', KEYS[2], ARGV[3]) end
  return 1
end

-- ARGV: the tags, and how many purges to remember.
if operation == 'announce' then
  -- Redis lets a script that has begun to write go on, so a server that is full can still be purged.
  redis.call('ZREMRANGEBYRANK', purges, 0, -1 - tonumber(ARGV[3]))
  -- By the clock, so that stamps still grow after the log is lost.
  local time = redis.call('TIME')
  local stamp = math.max(time[1] * 1000 + math.floor(time[2] / 1000), latest_stamp() + 1)
  redis.call('ZADD', purges, string.format('%.0f', stamp), ARGV[2])
  return 1
end

-- KEYS: some values. ARGV: the tags.
if operation == 'remove' then
  local removed = 0
  for i = 2, #KEYS do
    local tags = redis.call('HGET', KEYS[i], 'tags')
    if tags and has_all(tags, ARGV[2]) then removed = removed + redis.call('UNLINK', KEYS[i]) end
  end
  return removed
end

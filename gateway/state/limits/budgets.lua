-- Budgets. Redis only stores records here, and the workers do the sums. A record is a JSON array that starts with its
-- version, and an account is a hash of records.

local EPOCH, ROSTER, ROSTER_TTL = prefix .. 'spend:epoch', prefix .. 'spend:workers', 86400

local function version_of(record) return tonumber(string.match(record, '^%[(%d+)')) end

-- It changes when Redis loses data, and when a worker joins or leaves.
local function roster_stamp()
  local memory, changes = unpack(call('HMGET', EPOCH, 'memory', 'changes'))
  return memory and memory .. ' ' .. changes or ''
end

local function exchange(key, ttl, records, removed, notice)
  local hash = prefix .. key
  local existed = call('EXISTS', hash)
  for name, record in pairs(records) do
    local stored = call('HGET', hash, name)
    if not stored or version_of(record) > version_of(stored) then call('HSET', hash, name, record) end
  end
  for _, name in ipairs(removed) do call('HDEL', hash, name) end
  local fields = call('HGETALL', hash)
  -- Callers choose users and tags, so an account that says only that nothing was spent is not kept.
  if #fields == 2 and string.match(fields[2], '^%[%d+,0,0,') then
    call('DEL', hash)
    fields = {}
  end
  call('PEXPIRE', hash, ms(ttl))
  if notice then announce(unpack(notice)) end
  return {existed, fields}
end

-- Stores a worker's newer records, and replies with all records of each account. A worker whose roster is out of date
-- would misread the reply, so nothing is done for it.
function operations.exchange(stamp, accounts)
  if stamp ~= roster_stamp() then return end
  local replies = {}
  for index, account in ipairs(accounts) do replies[index] = exchange(unpack(account)) end
  return replies
end

function operations.store(key, ttl, records) exchange(key, ttl, records, {}) end

-- An ACL may forbid INFO.
local function info(section, name)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and string.match(text, '\n' .. name .. ':(%S+)') or ''
end

-- A server that was restarted or promoted may lack the last writes. If it cannot be identified, any outage may be one.
local function notice_loss(token, was_away)
  local server = info('server', 'run_id') .. info('replication', 'master_replid')
  if call('HGET', EPOCH, 'server') == server and not (was_away and server == '') then return false end
  call('HSET', EPOCH, 'server', server, 'memory', token, 'epoch', token, 'began', now, 'changes', 0)
  return true
end

-- A worker's heartbeat. The roster has the time of each worker's last one, and its record.
function operations.attend(worker, record, news)
  local is_lost = notice_loss(news.token, news.was_away)
  local changes = call('HSET', ROSTER, worker, string.format('%.6f %s', now, record))
  if call('HGET', EPOCH, 'memory') ~= news.memory then
    for peer, recalled in pairs(news.peers) do changes = changes + call('HSETNX', ROSTER, peer, '0 ' .. recalled) end
  end
  for _, former in ipairs(news.former_ids) do changes = changes + call('HDEL', ROSTER, former) end
  for peer, heard in pairs(news.written_off) do
    if string.match(call('HGET', ROSTER, peer) or '', '%S+') == heard then
      changes = changes + call('HDEL', ROSTER, peer)
      call('HSET', EPOCH, 'epoch', news.token)
    end
  end
  call('HINCRBY', EPOCH, 'changes', changes)
  call('PEXPIRE', EPOCH, ms(ROSTER_TTL))
  call('PEXPIRE', ROSTER, ms(ROSTER_TTL))
  if is_lost or changes > 0 or news.announce then announce('roster', worker) end
  local memory, epoch, began = unpack(call('HMGET', EPOCH, 'memory', 'epoch', 'began'))
  return {
    stamp = roster_stamp(), memory = memory, epoch = epoch, age = now - began, now = string.format('%.6f', now),
    connected = count_leases('workers'), workers = call('HGETALL', ROSTER),
  }
end

function operations.retire(worker)
  if call('HDEL', ROSTER, worker) == 1 and roster_stamp() ~= '' then call('HINCRBY', EPOCH, 'changes', 1) end
  announce('roster', worker)
end

-- Replies with the worker that was first, unless the alert is new.
function operations.claim_alert(id, worker, ttl)
  local key = prefix .. 'note:alert:' .. id
  local first = call('GET', key)
  if first then return first end
  call('SET', key, worker, 'PX', ms(ttl))
end

function operations.eviction_policy()
  if (tonumber(info('memory', 'maxmemory')) or 0) > 0 then return info('memory', 'maxmemory_policy') end
end

function operations.nothing() end

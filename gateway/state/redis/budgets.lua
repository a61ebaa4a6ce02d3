-- Budgets. Redis only stores records here, and the workers do the sums. A record is a JSON array that starts with its
-- version, and an account is a hash of records.

local EPOCH, ROSTER, ROSTER_TTL = prefix .. 'spend:epoch', prefix .. 'spend:workers', 86400

local function version_of(record) return tonumber(string.match(record, '^%[(%d+)')) end

-- The stamp changes when Redis loses data, and when a worker joins or leaves. The field `memory` names the dataset.
local function roster_stamp()
  local dataset, changes = unpack(call('HMGET', EPOCH, 'memory', 'changes'))
  return dataset and dataset .. ' ' .. changes or ''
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
  if notice then publish(unpack(notice)) end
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

-- Starts a new dataset if the server is empty, restarted or promoted, since it may then lack the last writes. If the
-- server cannot be identified, every outage is taken for a restart.
local function detect_loss(token, was_down)
  local server = info('server', 'run_id') .. info('replication', 'master_replid')
  if call('HGET', EPOCH, 'server') == server and not (was_down and server == '') then return false end
  call('HSET', EPOCH, 'server', server, 'memory', token, 'epoch', token, 'began', now, 'changes', 0)
  return true
end

-- Stores a worker's entry in the roster, after the time of this check-in, and replies with the whole roster. After a
-- loss, the peers that the worker remembers are put back with a time of 0.
function operations.check_in(worker, entry, news)
  local is_lost = detect_loss(news.token, news.was_down)
  local changes = call('HSET', ROSTER, worker, string.format('%.6f %s', now, entry))
  if call('HGET', EPOCH, 'memory') ~= news.dataset then
    for peer, remembered in pairs(news.peers) do changes = changes + call('HSETNX', ROSTER, peer, '0 ' .. remembered) end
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
  if is_lost or changes > 0 or news.announce then publish('roster', worker) end
  local dataset, epoch, began = unpack(call('HMGET', EPOCH, 'memory', 'epoch', 'began'))
  return {
    stamp = roster_stamp(), dataset = dataset, epoch = epoch, age = now - began, now = string.format('%.6f', now),
    connected = count_leases('workers'), workers = call('HGETALL', ROSTER),
  }
end

function operations.retire(worker)
  if call('HDEL', ROSTER, worker) == 1 and roster_stamp() ~= '' then call('HINCRBY', EPOCH, 'changes', 1) end
  publish('roster', worker)
end

-- Replies with the first worker to claim the alert. If a dataset is named and Redis has since lost it, nothing is done.
function operations.claim_alert(id, worker, ttl, dataset)
  if dataset and dataset ~= call('HGET', EPOCH, 'memory') then return end
  local key = prefix .. 'note:alert:' .. id
  local first = call('GET', key)
  if first then return first end
  call('SET', key, worker, 'PX', ms(ttl))
  return worker
end

function operations.eviction_policy()
  if (tonumber(info('memory', 'maxmemory')) or 0) > 0 then return info('memory', 'maxmemory_policy') end
end

-- Its reply shows that everything before it has been done.
function operations.nothing() end

-- Runs a batch of operations in order and gives one reply for each. The sums are those of rules/buckets.py and
-- rules/health.py. KEYS[1] starts every key and holds their hash tag. Times are seconds on this server's clock.

local prefix, channel = KEYS[1], ARGV[1]
local call, max, min = redis.call, math.max, math.min
local time = call('TIME')
local now = time[1] + time[2] / 1e6

local ROUNDING, PAUSE_PROBE_EVERY, FORGET_AFTER = 1e-6, 60, 600
local CIRCUIT, PAUSE, EVERYONE, MOST_CIRCUITS = 1, 2, '', 8

local function ms(seconds) return string.format('%d', min(max(1, math.ceil(seconds * 1000)), 1e15)) end
local function announce(...) call('PUBLISH', channel, cjson.encode({...})) end

-- Waking. A refused call leaves a mark, so that nothing is published while nobody waits.

local unwanted = {}

local function want(scope, seconds)
  unwanted[scope] = nil
  local key = prefix .. 'wanted:' .. scope
  if call('PTTL', key) < seconds * 1000 then call('SET', key, 1, 'PX', ms(seconds + 1)) end
end

local function nudge(scope)
  if unwanted[scope] then return end
  unwanted[scope] = true
  if call('DEL', prefix .. 'wanted:' .. scope) == 1 then announce('nudge', scope) end
end

-- A gate comes as one string, which costs far less to decode than a list, and is taken apart once for the batch.

local gates = {}

local function gate_of(text)
  local gate = gates[text]
  if not gate then
    local scope, kind, rate, capacity, lag = string.match(text, '(%S+) (%S+) (%S+) (%S+) (%S+)')
    gate = {key = scope .. ':' .. kind, scope = scope, rate = rate + 0, capacity = capacity + 0, lag = lag + 0}
    gates[text] = gate
  end
  return gate
end

-- Buckets. Each is read once for the batch, and written once at its end.

local buckets = {}

local function bucket_at(key, rate)
  local bucket = buckets[key]
  if not bucket then
    bucket = {used = 0, since = now}
    local stored = call('GET', prefix .. key)
    if stored then
      local used, since = string.match(stored, '(%S+) (%S+)')
      bucket.used, bucket.since = tonumber(used), tonumber(since)
      if now > bucket.since then
        bucket.used, bucket.since = max(0, bucket.used - (now - bucket.since) * rate), now
      end
      -- No lag is this long: the clock went back, as it can in a failover.
      if bucket.since > now + 1 then bucket.since, bucket.changed = now, true end
    end
    buckets[key] = bucket
  end
  bucket.rate = rate
  return bucket
end

local function set_used(bucket, used) bucket.used, bucket.changed = max(0, used), true end

local function save_buckets()
  for key, bucket in pairs(buckets) do
    if bucket.changed then
      local value = string.format('%.17g %.6f', bucket.used, bucket.since)
      call('SET', prefix .. key, value, 'PX', ms(bucket.since - now + bucket.used / bucket.rate + 1))
    end
  end
end

-- Slots: a sorted set of leases, scored by when each expires. Each is counted once for the batch.

local counts, lifetimes, expiries = {}, {}, {}

-- In whole seconds: to add to a small set, Redis parses every score in it that has a fraction.
local function expiry(ttl)
  expiries[ttl] = expiries[ttl] or string.format('%d', now + ttl)
  return expiries[ttl]
end

local function count_leases(key)
  if not counts[key] then
    call('ZREMRANGEBYSCORE', prefix .. key, '-inf', expiry(0))
    counts[key] = call('ZCARD', prefix .. key)
  end
  return counts[key]
end

local function hold_lease(key, lease, ttl)
  local added = call('ZADD', prefix .. key, expiry(ttl), lease)
  counts[key], lifetimes[key] = counts[key] and counts[key] + added, ttl
  return added
end

local function end_lease(key, lease)
  local removed = call('ZREM', prefix .. key, lease)
  counts[key] = counts[key] and counts[key] - removed
  return removed
end

local function save_lifetimes()
  for key, ttl in pairs(lifetimes) do call('PEXPIRE', prefix .. key, ms(ttl)) end
end

-- Health. A healthy target has no key.

local healthy = {}

local function load_health(route)
  local stored = not healthy[route] and call('GET', prefix .. 'status:' .. route)
  healthy[route] = not stored
  if not stored then return false end
  local health = cjson.decode(stored)
  health.now = now
  return health
end

local function new_health()
  return {circuits = {}, paused_until = 0, pause_probe_at = 0, now = now}
end

local function save_health(route, health)
  local key = prefix .. 'status:' .. route
  if not next(health.circuits) and health.paused_until <= now then
    call('DEL', key)
    health = false
  else
    local last = max(now, health.paused_until)
    for _, probe_at in pairs(health.circuits) do last = max(last, probe_at) end
    call('SET', key, cjson.encode(health), 'PX', ms(last - now + FORGET_AFTER))
  end
  healthy[route] = not health
  announce('status', route, health)
  return health
end

local function is(probe, kind) return bit.band(probe, kind) ~= 0 end

local function circuit_of(health, tenant)
  return health.circuits[tenant] and tenant or health.circuits[EVERYONE] and EVERYONE
end

local function pass_probe(health, tenant, probe)
  if is(probe, CIRCUIT) then health.circuits[tenant], health.circuits[EVERYONE] = nil, nil end
  if is(probe, PAUSE) then health.paused_until, health.pause_probe_at = 0, 0 end
end

local function end_probe(route, tenant, ending, probe)
  local health = probe ~= 0 and load_health(route)
  if not health then return end
  if ending == 'ok' then
    pass_probe(health, tenant, probe)
  elseif ending == 'neutral' or ending == 'unsent' then
    local who = is(probe, CIRCUIT) and circuit_of(health, tenant)
    if who then health.circuits[who] = now end
    if is(probe, PAUSE) and ending == 'unsent' then health.pause_probe_at = now end
  else
    return
  end
  save_health(route, health)
end

-- Operations. One that returns nothing replies 0. In `costs` and `corrections`, each gate is followed by its amount.

local operations = {}

local function find_block(health, circuit, costs)
  local block, full
  if health then
    local wait = circuit and health.circuits[circuit] - now or 0
    if wait > 0 then return {reason = 'circuit_open', wait = wait, retry_after = wait} end
    wait = min(health.paused_until, health.pause_probe_at) - now
    if wait > 0 then block = {reason = 'paused', wait = wait, retry_after = health.paused_until - now} end
  end
  for place = 2, #costs, 2 do
    local gate = gate_of(costs[place - 1])
    if gate.rate > 0 then
      local bucket, cost = bucket_at(gate.key, gate.rate), costs[place]
      local shortfall = cost < gate.capacity and bucket.used + cost - gate.capacity or bucket.used
      local wait = bucket.since - now + shortfall / gate.rate
      if shortfall > ROUNDING and (not block or wait > block.wait) then
        block = {reason = 'rate_limited', wait = wait, retry_after = wait, gate = place / 2}
      end
    elseif not full and count_leases(gate.key) >= gate.capacity then
      local expires = call('ZRANGE', prefix .. gate.key, 0, 0, 'WITHSCORES')[2]
      full = {reason = 'rate_limited', wait = expires - now, gate = place / 2}
    end
  end
  return block or full
end

function operations.admit(lease, ttl, route, tenant, is_last_resort, probe_every, costs)
  local health = load_health(route)
  local circuit = health and circuit_of(health, tenant)
  local block = find_block(health, not is_last_resort and circuit, costs)
  if block then
    if block.gate then want(gate_of(costs[2 * block.gate - 1]).scope, block.wait) end
    block.health = health
    return block
  end
  for place = 2, #costs, 2 do
    local gate = gates[costs[place - 1]]
    if gate.rate > 0 then
      local bucket = buckets[gate.key]
      if bucket.used == 0 then bucket.since = now + gate.lag end
      bucket.used, bucket.changed = bucket.used + costs[place], true
    else
      hold_lease(gate.key, lease, ttl)
    end
  end
  if not health then return end
  local probe, changed = circuit and CIRCUIT or 0, false
  if circuit and health.circuits[circuit] <= now then health.circuits[circuit], changed = now + probe_every, true end
  if health.paused_until > now then
    health.pause_probe_at, probe, changed = now + PAUSE_PROBE_EVERY, probe + PAUSE, true
  end
  if changed or not next(health.circuits) then health = save_health(route, health) end
  return {probe = probe, health = health}
end

function operations.release(lease, slots)
  for index = 1, #slots do
    local gate = gate_of(slots[index])
    if end_lease(gate.key, lease) == 1 then nudge(gate.scope) end
  end
end

function operations.settle(lease, slots, corrections, ...)
  operations.release(lease, slots)
  for place = 2, #corrections, 2 do
    local gate, amount = gate_of(corrections[place - 1]), corrections[place]
    local bucket = bucket_at(gate.key, gate.rate)
    set_used(bucket, bucket.used + amount)
    if amount < 0 then nudge(gate.scope) end
  end
  end_probe(...)
end

-- Also puts back the leases that a restart lost, and those granted during an outage.
function operations.renew(lease, ttl, slots)
  for _, slot in ipairs(slots) do hold_lease(gate_of(slot).key, lease, ttl) end
end

function operations.tighten(floors)
  for _, floor in ipairs(floors) do
    local bucket = bucket_at(floor[1], floor[2])
    if floor[3] > bucket.used then set_used(bucket, floor[3]) end
  end
end

function operations.pause(route, seconds, probe)
  local health = load_health(route) or new_health()
  if is(probe, PAUSE) or now + seconds > health.paused_until then
    health.paused_until, health.pause_probe_at = now + seconds, now + PAUSE_PROBE_EVERY
  end
  save_health(route, health)
end

function operations.pass_probe(route, tenant, probe)
  local health = load_health(route) or new_health()
  pass_probe(health, tenant, probe)
  save_health(route, health)
end

function operations.open_circuit(route, who, seconds)
  local health = load_health(route) or new_health()
  health.circuits[who] = now + seconds
  local count, oldest = 0, nil
  for tenant, probe_at in pairs(health.circuits) do
    if tenant ~= EVERYONE then
      count = count + 1
      if not oldest or probe_at < health.circuits[oldest] then oldest = tenant end
    end
  end
  if count > MOST_CIRCUITS then health.circuits[oldest] = nil end
  save_health(route, health)
end

function operations.clear_circuit(route)
  local health = load_health(route) or new_health()
  health.circuits = {}
  save_health(route, health)
end

function operations.read(limits, routes)
  local uses, healths = {}, {}
  for index, gate in ipairs(limits) do
    uses[index] = gate[2] > 0 and bucket_at(gate[1], gate[2]).used or count_leases(gate[1])
  end
  for index, route in ipairs(routes) do healths[index] = load_health(route) end
  return {uses, healths}
end

function operations.note(key, value, ttl) call('SET', prefix .. 'note:' .. key, value, 'PX', ms(ttl)) end

function operations.recall(key) return call('GET', prefix .. 'note:' .. key) end

function operations.beat(worker, ttl)
  local added = hold_lease('workers', worker, ttl)
  local count = count_leases('workers')
  if added == 1 then announce('workers', count) end
  return count
end

function operations.leave(worker)
  end_lease('workers', worker)
  announce('workers', count_leases('workers'))
end

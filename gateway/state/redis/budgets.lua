-- Budgets. An account is a hash, beside a sorted set of its holds. Its spend is the sum over the ledgers of:
--   reported  what workers have settled. Each sends its running total, so a repeat adds nothing and a loss is made up.
--   base      what the ledger has beyond that: from before the account was here, or from workers that died.
--   floor     a total that a worker has read or remembers. It joins `base` after a roll call, when no report is on its
--             way any more, so that no call counts twice.

local EPOCH, ROLL, LONGEST_ROLL, EPOCH_TTL = prefix .. 'budgets:epoch', prefix .. 'budgets:roll', 3, 86400
local CHANGES, CHANGES_KEPT = prefix .. 'budgets:changes', 10
local accounts, rolling, known_epoch, asked_at = {}, nil, nil, nil

local function current_epoch()
  if known_epoch == nil then known_epoch = call('GET', EPOCH) end
  return known_epoch
end

local function is_rolling()
  if rolling == nil then rolling = call('EXISTS', ROLL) == 1 end
  return rolling
end

local function listeners() return call('PUBLISH', channel, '["roll"]') end

local function open_roll(expected)
  call('HSET', ROLL, 'expected', max(expected, tonumber(call('HGET', ROLL, 'expected')) or 0))
  if call('PTTL', ROLL) < 0 then call('PEXPIRE', ROLL, ms(LONGEST_ROLL)) end
  rolling = true
end

local function total_of(book) return larger(plus(book.base, book.reported), book.floor) end

local function spent_in(account)
  local sum = ZERO
  for _, book in pairs(account.books) do sum = plus(sum, total_of(book)) end
  return sum
end

local function book_in(account, name)
  account.books[name] = account.books[name] or {base = ZERO, reported = ZERO, floor = ZERO}
  return account.books[name]
end

local function end_hold(account, lease)
  if call('ZREM', account.holds, lease) == 0 then return false end
  account.held = minus(account.held, money(call('HGET', account.hash, 'hold ' .. lease)))
  call('HDEL', account.hash, 'hold ' .. lease)
  return true
end

local function drop_lapsed_holds(account)
  local first = call('ZRANGE', account.holds, 0, 0, 'WITHSCORES')[2]
  if not first then
    account.held = ZERO
  elseif tonumber(first) <= now then
    for _, lease in ipairs(call('ZRANGEBYSCORE', account.holds, '-inf', now)) do end_hold(account, lease) end
    account.lapses, account.changed, account.freed = account.lapses + 1, true, true
  end
end

-- Workers that are gone cannot put their totals back in a Redis that is empty or out of date. What it lacks of them is
-- the most that anybody recalls of the count, less each worker's part in it. A floor alone would hide later spend.
local function spent_by_the_gone(account, name)
  local stored, parts, most = call('HGETALL', account.hash), {}, ZERO
  for index = 1, #stored, 2 do
    local field, value = stored[index], stored[index + 1]
    local reporter = string.match(field, '^recalled ' .. name .. ' (.+)')
    if reporter then
      local counted, heard = string.match(value, '(%d+) (%d+)')
      most, parts[reporter] = larger(most, money(counted)), heard
      call('HDEL', account.hash, field)
    elseif string.match(field, '^%x+%.%d+$') then
      parts[field] = parts[field] or value
    end
  end
  for _, part in pairs(parts) do most = minus(most, money(part)) end
  return most
end

-- Each is read once for the batch, and written once at its end.
local function account_at(key, ttl)
  local account = accounts[key]
  if not account then
    local held, lapses, books = unpack(call('HMGET', prefix .. key, 'held', 'lapses', 'books'))
    account = {hash = prefix .. key, holds = prefix .. key .. ':holds', ttl = ttl, books = {}, parts = {}}
    account.held, account.lapses = money(held), tonumber(lapses) or 0
    for name, base, reported, floor in string.gmatch(books or '', '(%w*):(%d+):(%d+):(%d+)') do
      account.books[name] = {base = money(base), reported = money(reported), floor = money(floor)}
    end
    drop_lapsed_holds(account)
    accounts[key] = account
  end
  for name, book in pairs(account.books) do
    if book.floor ~= ZERO and not is_rolling() then
      book.base = larger(minus(total_of(book), book.reported), spent_by_the_gone(account, name))
      book.floor, account.changed = ZERO, true
    end
  end
  return account
end

local function figures_of(account)
  local books = {}
  for name, book in pairs(account.books) do books[#books + 1] = {name, text_of(total_of(book)), text_of(book.base)} end
  return {text_of(account.held), account.lapses, books}
end

-- Changes are listed only while some worker asks for them. A clock that is set back must not date one too early.
local function note_change(key)
  if asked_at == nil then asked_at = tonumber(call('ZSCORE', CHANGES, 'asked')) or false end
  if asked_at then call('ZADD', CHANGES, max(asked_at, tonumber(ms(now))), key) end
end

-- Of the grants in a batch only the last gets an account's figures, as they are at its end. Likewise of the payments.
local function save_accounts()
  for key, account in pairs(accounts) do
    if account.last_grant then account.last_grant[account.place_in_grant] = figures_of(account) end
    if account.last_payment then account.last_payment[account.place_in_payment] = figures_of(account) end
    if account.changed then
      note_change(key)
      local books = {}
      for name, book in pairs(account.books) do
        books[#books + 1] = table.concat({name, text_of(book.base), text_of(book.reported), text_of(book.floor)}, ':')
      end
      if #books == 0 and account.lapses == 0 and not less(ZERO, account.held) then
        call('DEL', account.hash)
      else
        local held = text_of(account.held)
        call('HSET', account.hash, 'held', held, 'lapses', account.lapses, 'books', table.concat(books, ' '))
        call('PEXPIRE', account.hash, ms(account.ttl))
      end
      if account.holding then call('PEXPIRE', account.holds, ms(account.ttl)) end
      if account.freed and call('EXISTS', prefix .. 'wanted:' .. key) == 1 then
        announce('budget', key, figures_of(account))
      end
    end
  end
end

local function take_hold(account, lease, amount, ttl)
  if call('ZADD', account.holds, expiry(ttl), lease) == 1 then
    account.held = plus(account.held, amount)
    call('HSET', account.hash, 'hold ' .. lease, text_of(amount))
  end
  account.changed, account.holding = true, true
end

-- What comes late may be in `base` already, if another worker has read it from the ledger since this one last looked.
-- Where others' late reports have lowered `base` meanwhile, too little is taken off, which is the safe side for a cap.
local function report(account, name, reporter, own, base_seen, is_late)
  if own == '0' then return end
  local more = minus(money(own), money(account.parts[reporter] or call('HGET', account.hash, reporter)))
  if more == ZERO then return end
  call('HSET', account.hash, reporter, own)
  account.parts[reporter] = own
  local book = book_in(account, name)
  book.reported, account.changed, account.freed = plus(book.reported, more), true, true
  if is_late then book.base = minus(book.base, smaller(more, minus(book.base, money(base_seen)))) end
end

-- `epoch` is false from a worker that will wait no longer for the figures.
function operations.admit_held(epoch, worst_case, least_cost, terms, lease, ttl, ...)
  if epoch and (current_epoch() ~= epoch or is_rolling()) then return {unsure = true} end
  local amount, least_room, reply, taken = money(least_cost), money(worst_case), {}, {}
  for index, term in ipairs(terms) do
    local key, key_ttl, limit, least, lapses = unpack(term)
    local account = account_at(key, key_ttl)
    local spent = spent_in(account)
    taken[index] = account
    if epoch and (less(spent, money(least)) or (lapses and lapses ~= account.lapses)) then reply.unsure = true end
    if limit then
      local room = minus(money(limit), spent)
      least_room = smaller(least_room, minus(room, account.held))
      if less(room, amount) then
        if not reply.hopeless then reply.short, reply.hopeless = index, true end
      elseif not reply.short and less(minus(room, account.held), amount) then
        reply.short = index
      end
    end
  end
  if reply.short and not reply.hopeless then
    reply.wait = (call('ZRANGE', taken[reply.short].holds, 0, 0, 'WITHSCORES')[2] or now) - now
    want(terms[reply.short][1], reply.wait)
  elseif not reply.short and not reply.unsure then
    reply.rest = operations.admit(lease, ttl, ...) or 0
  end
  local is_granted = reply.rest == 0 or (reply.rest and not reply.rest.reason)
  if less(least_room, money(worst_case)) then
    amount = plus(amount, half(minus(least_room, amount)))
    reply.held = text_of(amount)
  else
    amount = least_room
  end
  for index = 1, #taken do
    local account = taken[index]
    if is_granted then
      take_hold(account, lease, amount, ttl)
      account.last_grant, account.place_in_grant, taken[index] = taken, index, false
    else
      taken[index] = figures_of(account)
    end
  end
  reply.figures = taken
  return reply
end

function operations.renew_hold(lease, amount, ttl, keys)
  for _, key in ipairs(keys) do take_hold(account_at(key[1], key[2]), lease, money(amount), ttl) end
end

function operations.pay(lease, name, entries)
  local figures = {}
  for index, entry in ipairs(entries) do
    local key, ttl, reporter, own, base_seen = unpack(entry)
    local account = account_at(key, ttl)
    local was_held = end_hold(account, lease)
    if was_held then account.changed, account.freed = true, true end
    report(account, name, reporter, own, base_seen, not was_held)
    account.last_payment, account.place_in_payment, figures[index] = figures, index, false
  end
  return figures
end

-- All that one worker knows of an account. `was_emptied` lets it put back the base that it last saw. `before` is what
-- Redis had last confirmed, if it may have forgotten: the count, and this worker's part in it.
function operations.offer(name, entry, totals, was_emptied, before)
  local key, ttl, reporter, own, base_seen = unpack(entry)
  local account = account_at(key, ttl)
  report(account, name, reporter, own, base_seen, true)
  if before and (before[1] ~= '0' or own ~= '0') then
    call('HSET', account.hash, 'recalled ' .. name .. ' ' .. reporter, table.concat(before, ' '))
    local book = book_in(account, name)
    book.floor, account.changed = larger(book.floor, larger(money(before[1]), money(own))), true
  end
  if was_emptied and base_seen ~= '0' then
    local book = book_in(account, name)
    book.base, account.changed = larger(book.base, money(base_seen)), true
  end
  for _, total in ipairs(totals) do
    local book, floor = book_in(account, total[1]), money(total[2])
    if less(total_of(book), floor) then
      book.floor, account.changed, account.freed = floor, true, true
      local is_in_use = less(ZERO, book.reported) or less(ZERO, account.held)
      if is_in_use and not is_rolling() and count_leases('workers') > 1 then
        open_roll(min(listeners(), count_leases('workers')))
      end
    end
  end
  return account.books[name] and text_of(total_of(account.books[name]))
end

function operations.figures(keys)
  local figures = {}
  for index, key in ipairs(keys) do figures[index] = figures_of(account_at(key[1], key[2])) end
  return figures
end

-- The accounts that have changed, unless the list does not reach back to `since` or has more than `most`. Times are
-- milliseconds. The member 'start' has the one from which the list is whole, and 'asked' that of the last question.
-- If the clock is set back, the list waits for it, or begins anew if that would take long.
function operations.changes(since, most)
  local moment, kept = tonumber(ms(now)), tonumber(ms(CHANGES_KEPT))
  local last = tonumber(call('ZSCORE', CHANGES, 'asked')) or moment
  if last > moment + kept then call('DEL', CHANGES) else moment = max(moment, last) end
  local start = max(tonumber(call('ZSCORE', CHANGES, 'start')) or moment, moment - kept)
  call('ZADD', CHANGES, start, 'start', moment, 'asked')
  call('ZREMRANGEBYSCORE', CHANGES, '-inf', start - 1)
  call('PEXPIRE', CHANGES, ms(CHANGES_KEPT))
  local can_tell = start <= since and since <= moment and call('ZCOUNT', CHANGES, since, '+inf') <= most
  return {at = moment, keys = can_tell and call('ZRANGEBYSCORE', CHANGES, since, '+inf') or nil}
end

-- The epoch names this Redis's memory: a new one means that it was emptied. Subscriptions outlive FLUSHALL, so they
-- tell how many workers have something to put back.
function operations.greet(fresh_epoch, workers, was_away)
  local epoch = current_epoch()
  if not epoch or was_away then
    -- A roll call from before the outage has stale answers, and would end before the others are back.
    local expected = tonumber(call('HGET', ROLL, 'expected')) or 0
    call('DEL', ROLL)
    open_roll(max(listeners(), workers, expected))
  end
  known_epoch = epoch or fresh_epoch
  call('SET', EPOCH, known_epoch, 'PX', ms(EPOCH_TTL))
  return known_epoch
end

function operations.present(worker, epoch)
  if not is_rolling() or current_epoch() ~= epoch then return end
  call('HSET', ROLL, worker, 1)
  if call('HLEN', ROLL) > (tonumber(call('HGET', ROLL, 'expected')) or 0) then
    call('DEL', ROLL)
    rolling = false
  end
end

-- Replies with the worker that was first, unless the alert is new.
function operations.claim_alert(id, worker, ttl)
  local key = prefix .. 'note:alert:' .. id
  local first = call('GET', key)
  if first then return first end
  call('SET', key, worker, 'PX', ms(ttl))
end

-- An ACL may forbid INFO.
function operations.eviction_policy()
  local info = redis.pcall('INFO', 'memory')
  if type(info) == 'string' and string.match(info, '\nmaxmemory:(%d+)') ~= '0' then
    return string.match(info, 'maxmemory_policy:(%S+)')
  end
end

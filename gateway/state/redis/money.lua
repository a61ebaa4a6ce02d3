-- Money. Lua's numbers are exact only up to 2^53, which is nine million in billionths. So an amount is a pair of
-- whole units and billionths, and travels as decimal text. No amount is negative.

local UNIT, ZERO = 1e9, {0, 0}

-- A batch repeats most of its amounts. None is ever changed in place.
local parsed = {['0'] = ZERO}

local function money(text)
  if not text then return ZERO end
  local amount = parsed[text]
  if not amount then
    amount = {tonumber(string.sub(text, 1, -10)) or 0, tonumber(string.sub(text, -9))}
    parsed[text] = amount
  end
  return amount
end

local function text_of(a)
  if a[1] == 0 then return string.format('%d', a[2]) end
  return string.format('%.0f%09d', a[1], a[2])
end

local function less(a, b) return a[1] < b[1] or (a[1] == b[1] and a[2] < b[2]) end

local function plus(a, b)
  if a == ZERO then return b end
  local part = a[2] + b[2]
  if part >= UNIT then return {a[1] + b[1] + 1, part - UNIT} end
  return {a[1] + b[1], part}
end

-- Stops at zero.
local function minus(a, b)
  if not less(b, a) then return ZERO end
  local part = a[2] - b[2]
  if part < 0 then return {a[1] - b[1] - 1, part + UNIT} end
  return {a[1] - b[1], part}
end

-- Rounds down.
local function half(a) return {math.floor(a[1] / 2), math.floor((a[1] % 2 * UNIT + a[2]) / 2)} end

local function larger(a, b) return less(a, b) and b or a end
local function smaller(a, b) return less(a, b) and a or b end

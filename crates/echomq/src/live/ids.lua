-- Helpers for entry ids. Their halves are any u64, which Lua's numbers cannot hold, so they stay text.

local LAST_HALF = '18446744073709551615'
local LAST_ID = LAST_HALF .. '-' .. LAST_HALF

local function halves(id)
  return string.match(id, '^(%d+)-(%d+)$')
end

local function smaller(a, b)
  return #a < #b or (#a == #b and a < b)
end

local function before(a, b)
  local a_ms, a_seq = halves(a)
  local b_ms, b_seq = halves(b)
  if a_ms ~= b_ms then return smaller(a_ms, b_ms) end
  return smaller(a_seq, b_seq)
end

local function earlier(a, b)
  return before(a, b) and a or b
end

local function digits(number)
  return string.format('%.0f', number)
end

local function plus_one(number)
  local front, digit, nines = string.match('0' .. number, '^(%d*)([0-8])(9*)$')
  return (string.gsub(front .. (digit + 1) .. string.rep('0', #nines), '^0', ''))
end

local function minus_one(number)
  local front, digit, zeros = string.match(number, '^(%d*)([1-9])(0*)$')
  return (string.gsub(front .. (digit - 1) .. string.rep('9', #zeros), '^0(%d)', '%1'))
end

local function predecessor(id)
  local ms, seq = halves(id)
  if seq ~= '0' then return ms .. '-' .. minus_one(seq) end
  return ms == '0' and id or minus_one(ms) .. '-' .. LAST_HALF
end

local BASE_62 = '0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz'
local EPOCH_MS, LAST_MS, LOW = 1704067200000, 3903090455551, 4194304

-- A branded id as its first 13 bytes and the value of its last digit, by long division in two limbs.
local function brand(ms, low)
  local high, text, last = ms - EPOCH_MS, '', nil
  for _ = 1, 11 do
    local carried = high % 62
    local joined = carried * LOW + low
    local digit = joined % 62
    high, low = (high - carried) / 62, (joined - digit) / 62
    if last then text = string.sub(BASE_62, digit + 1, digit + 1) .. text else last = digit end
  end
  return 'EVT' .. text, last
end

local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Helpers for entry ids, which have the form "<milliseconds>-<sequence>".
--
-- Each half of an id can be any 64-bit number, and Lua's numbers hold only 53 bits.
-- So these helpers keep the halves as strings of digits, and never convert them.

local MAX_ID_HALF = '18446744073709551615'
local MAX_ID = MAX_ID_HALF .. '-' .. MAX_ID_HALF

-- Returns the milliseconds and the sequence of an id, both as digits.
local function split_id(id)
  return string.match(id, '^(%d+)-(%d+)$')
end

-- Compares two numbers that are written without leading zeros, so the shorter one is the smaller.
local function digits_below(left, right)
  if #left ~= #right then
    return #left < #right
  end
  return left < right
end

local function id_before(left, right)
  local left_ms, left_sequence = split_id(left)
  local right_ms, right_sequence = split_id(right)
  if left_ms ~= right_ms then
    return digits_below(left_ms, right_ms)
  end
  return digits_below(left_sequence, right_sequence)
end

local function earlier_id(left, right)
  if id_before(left, right) then
    return left
  end
  return right
end

local function later_id(left, right)
  if id_before(left, right) then
    return right
  end
  return left
end

-- Lua would write a large number with an exponent, which no command accepts. Redis 7.2.0 to 7.2.4 do the same
-- to a round one, such as 100000000. So every number that may be large goes through this on its way to a command.
local function to_digits(number)
  return string.format('%.0f', number)
end

-- Adds one, as on paper: the trailing nines become zeros, and the digit before them goes up.
local function increment_digits(digits)
  local front, digit, nines = string.match('0' .. digits, '^(%d*)([0-8])(9*)$')
  local sum = front .. (digit + 1) .. string.rep('0', #nines)
  local without_leading_zero = string.gsub(sum, '^0', '')
  return without_leading_zero
end

-- Subtracts one from a number that is not zero.
local function decrement_digits(digits)
  local front, digit, zeros = string.match(digits, '^(%d*)([1-9])(0*)$')
  local difference = front .. (digit - 1) .. string.rep('9', #zeros)
  local without_leading_zero = string.gsub(difference, '^0(%d)', '%1')
  return without_leading_zero
end

-- Returns the greatest id below this one. Nothing is below "0-0", so that stays as it is.
local function previous_id(id)
  local ms, sequence = split_id(id)
  if sequence ~= '0' then
    return ms .. '-' .. decrement_digits(sequence)
  end
  if ms == '0' then
    return id
  end
  return decrement_digits(ms) .. '-' .. MAX_ID_HALF
end

-- Returns the server's clock, which is the one clock that all clients share.
local function now_ms()
  local time = redis.call('TIME')
  local seconds, microseconds = time[1], time[2]
  return seconds * 1000 + math.floor(microseconds / 1000)
end

-- Writes an id so that byte order is id order, as a sorted set needs. A letter before each half gives its length.
local function to_sortable(id)
  local ms, sequence = split_id(id)
  return string.char(96 + #ms) .. ms .. string.char(96 + #sequence) .. sequence
end

-- Reads the id at the start of `text`, which to_sortable has written.
local function from_sortable(text)
  local ms, sequence = string.match(text, '^%a(%d+)%a(%d+)')
  return ms .. '-' .. sequence
end

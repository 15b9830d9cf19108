-- Does one step of replacing a stream of dead letters with a copy. Returns 1 if another step is needed.
--
-- A deleted letter's bytes stay in the server's memory until its whole node is freed, and a copy has none of those.
local letters_key = KEYS[1]
local copy_key = KEYS[2]

-- A letter may hold a whole event, so they are read a few at a time.
local LETTERS_PER_READ = 16
local MAX_BYTES_PER_STEP = 1048576
local BYTES_PER_LETTER = 1024
-- A copy that a killed process has left behind goes by itself.
local COPY_LIFETIME_MS = 600000

local function replace_with_copy()
  local oldest = redis.call('XRANGE', letters_key, '-', '+', 'COUNT', 1)[1]
  if not oldest then
    redis.call('UNLINK', letters_key, copy_key)
    return
  end
  -- The oldest letters may have been redriven or purged since they were copied.
  redis.call('XTRIM', copy_key, 'MINID', oldest[1])
  redis.call('UNLINK', letters_key)
  redis.call('RENAME', copy_key, letters_key)
  redis.call('PERSIST', letters_key)
end

local last_copied = redis.call('XREVRANGE', copy_key, '+', '-', 'COUNT', 1)[1]
local copied_through = last_copied and last_copied[1] or '0-0'
local copied_bytes = 0
while copied_bytes < MAX_BYTES_PER_STEP do
  local letters = redis.call('XRANGE', letters_key, '(' .. copied_through, '+', 'COUNT', LETTERS_PER_READ)
  if #letters == 0 then
    replace_with_copy()
    return 0
  end
  for _, letter in ipairs(letters) do
    local letter_id, fields = letter[1], letter[2]
    redis.call('XADD', copy_key, letter_id, unpack(fields))
    copied_through = letter_id
    copied_bytes = copied_bytes + BYTES_PER_LETTER + #table.concat(fields)
  end
end
redis.call('PEXPIRE', copy_key, COPY_LIFETIME_MS)
return 1

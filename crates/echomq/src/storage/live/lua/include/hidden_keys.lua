-- The first keys of every script that is about hidden events. hidden.lua describes the last two.
local keys = {
  stream = KEYS[1],
  meta = KEYS[2],
  -- A set of the stream's further keys, so that removing the stream can find them all.
  key_set = KEYS[3],
  deleted_ids = KEYS[4],
  hidden_ranges = KEYS[5],
}

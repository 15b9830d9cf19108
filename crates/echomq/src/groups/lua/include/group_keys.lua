-- The keys, and the first two arguments, that every group script takes.
-- Each of the group's own keys is shown with the last part of its stored name.
local keys = {
  stream = KEYS[1],
  meta = KEYS[2],
  -- A set of the stream's further keys, so that removing the stream can find them all.
  key_set = KEYS[3],
  -- These say which events the gateway's clients have deleted. hidden.lua describes them.
  deleted_ids = KEYS[4],
  hidden_ranges = KEYS[5],

  -- "state", a hash. "claims" counts how often work has changed hands. "seen:<member>" is the time of a
  -- member's last sign of life, and "run:<member>" lists the first attempts that it is running.
  -- "dead_bytes" is the size of the events that have been copied to "dead".
  -- stock/include/stock_group.lua describes the fields that are for the gateway.
  members = KEYS[6],
  -- "owed", the archive backlog. backlog.lua describes it.
  backlog = KEYS[7],
  -- "held", a hash from id to member, for pending events that are not in the stream.
  trimmed_pending = KEYS[8],
  -- "tries", a hash from id to "<attempts made> <last error>". A first attempt is in "run:<member>" instead.
  attempts = KEYS[9],
  -- "copies", a hash from id to the event itself, for dead letters that have been redriven.
  redriven = KEYS[10],
  -- "dead", a stream of dead letters that each hold a copy of their event.
  dead_letters = KEYS[11],
  -- "lost", a hash from the end of a gap to that gap as JSON.
  losses = KEYS[12],
  -- "later:dead", a stream of the dead letters after those. Most of these hold only their event's id.
  later_dead_letters = KEYS[13],
  -- "deliveries" and "held-index" go with "held". trimmed_pending.lua describes them.
  deliveries = KEYS[14],
  pending_index = KEYS[15],
}
local FIRST_GROUP_KEY = 6

local group_name = ARGV[1]
local member_name = ARGV[2]

-- Events that are waiting for any member to take them belong to this name, which no real member can have.
local RELEASED = '~released'

-- Everything that is known of a stream, at one instant.
-- KEYS: stream, meta.
local s = survey(KEYS[1], KEYS[2])
local groups = {}
for i, group in ipairs(s.groups) do groups[i] = group.pairs end
return {
  s.exists and 1 or 0, s.length, s.added, s.first or false, s.top, s.deleted, s.epoch or false,
  now_ms(), s.meta_pairs, groups,
}

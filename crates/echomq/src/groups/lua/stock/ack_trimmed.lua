-- Acknowledges those of some events that are trimmed pending ones, and returns how many.
local FIRST_ID_ARGUMENT = 3

return forget_events({ unpack(ARGV, FIRST_ID_ARGUMENT) })

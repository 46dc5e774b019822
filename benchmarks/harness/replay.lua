-- wrk --script replay.lua URL -- FILE SERIAL
--
-- Sends the requests in FILE in turn. Each is whole, and follows its length in ten digits.
-- A request's id starts with a serial number, so it differs even when its turn comes again.
local ffi = require("ffi")
ffi.cdef [[
  typedef struct { long seconds, nanoseconds; } timespec;
  int clock_gettime(int clock, timespec *time);
]]

local MONOTONIC = 1
local time = ffi.new("timespec")

local function now_s()
  ffi.C.clock_gettime(MONOTONIC, time)
  return tonumber(time.seconds) + tonumber(time.nanoseconds) / 1e9
end

-- These run in wrk's sending thread.

local requests, id_offsets, serial = {}, {}, 0
last_sent_at, longest_silence_s = math.huge, 0

function init(arguments)
  local file = assert(io.open(arguments[1], "rb"))
  for length in function() return file:read(10) end do
    requests[#requests + 1] = file:read(tonumber(length))
    id_offsets[#requests] = select(2, requests[#requests]:find("X-Request-Id: ", 1, true))
  end
  serial = tonumber(arguments[2])
end

function request()
  -- A request is sent whenever a reply has come, so a gap here is a time with no replies.
  local now = now_s()
  last_sent_at, longest_silence_s = now, math.max(longest_silence_s, now - last_sent_at)

  serial = serial + 1
  local turn = serial % #requests + 1
  if id_offsets[turn] then
    -- In place, because copying a large request would take processor time from the server.
    ffi.copy(ffi.cast("char *", requests[turn]) + id_offsets[turn], bit.tohex(serial), 8)
  end
  return requests[turn]
end

-- These run in its main thread.

local sender

function setup(thread)
  sender = thread
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"per_s": %f, "p50_ms": %f, "p99_ms": %f, "longest_silence_s": %f, "errors": %d}\n',
    (summary.requests - errors.status) / summary.duration * 1e6,
    latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3,
    math.max(sender:get("longest_silence_s"), now_s() - sender:get("last_sent_at")),
    errors.status + errors.connect + errors.read + errors.write + errors.timeout))
end

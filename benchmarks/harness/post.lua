-- wrk --script post.lua URL -- FILE, where FILE holds one whole HTTP request.
local message

function init(arguments)
  message = assert(io.open(arguments[1], "rb")):read("*a")
  -- wrk asks for the request once, and not for each send, if the script has no request() of its own.
  wrk.format = function() return message end
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"per_s": %f, "p50_ms": %f, "p99_ms": %f, "errors": %d}\n',
    (summary.requests - errors.status) / summary.duration * 1e6,
    latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3,
    errors.status + errors.connect + errors.read + errors.write + errors.timeout))
end

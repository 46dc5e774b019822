"""Which requests run next, and when. Nothing here does I/O or reads a clock: the time is passed in.

Times are in seconds. docs/scheduling.md explains the policy.
"""

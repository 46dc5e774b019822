"""A worker process, as `spawn_afresh` starts it."""

import sys

from unbatch.workers.life import run_worker
from unbatch.workers.sharing.watcher import watcher

server_pid, log_level, import_log, own_package, *descriptors = sys.argv[1:]
if import_log:
    watcher.start(own_package, preloaded={})
    watcher.list_imports_in(int(import_log))
run_worker(int(server_pid), int(log_level), list(map(int, descriptors)))

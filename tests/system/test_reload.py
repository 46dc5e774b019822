"""New code is loaded beside the old, and no request fails for it."""

import contextlib
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.serving import ServerProcess, wait_until
from tests.support.wire import Wire, body_of, data_of, post

SOURCE = """
import time, unbatch
{prelude}

@unbatch.model(inputs={{"x": "float32[1]"}}, outputs={{"y": "float32[1]"}}, example={{"x": [0]}})
def versioned(x):
    time.sleep(0.005)
    return x + {version}
"""


class VersionedServer(ServerProcess):
    def __init__(self, folder, *flags):
        self._file = folder / "versioned.py"
        self.write(1)
        super().__init__(self._file, *flags)

    def write(self, version, prelude=""):
        self._file.write_text(SOURCE.format(version=version, prelude=prelude))

    def reload(self, outcome):
        earlier = self.log.count(outcome)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.log.count(outcome) > earlier)

    def version(self):
        with Wire(self.port) as wire:
            return data_of(wire.send(post("/v2/models/versioned/infer", body_of([[0]]))).reply())[0]

    @contextlib.contextmanager
    def under_load(self):
        """Fails if any request does, or if a caller's version ever goes back."""
        done = threading.Event()

        def keep_calling():
            versions = [self.version()]
            while not done.wait(0.01):
                versions.append(self.version())
            assert versions == sorted(versions)

        with ThreadPoolExecutor() as pool:
            callers = [pool.submit(keep_calling) for _ in range(4)]
            try:
                yield
            finally:
                done.set()
        for caller in callers:
            caller.result()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with VersionedServer(tmp_path_factory.mktemp("reload")) as server:
        yield server


def test_sighup_switches_with_no_failed_request(server):
    with server.under_load():
        server.write(2)
        server.reload("Reloaded")

        assert server.version() == 2
        wait_until(lambda: len(server.workers) == 1)


@pytest.mark.parametrize(
    ("version", "prelude"),
    [("(", ""), (9, "import ctypes; ctypes.string_at(0)"), ("no_such_name", "")],
    ids=["syntax error", "crash on import", "fails its example"],
)
def test_a_broken_version_leaves_the_old_one_serving(server, version, prelude):
    serving = server.version()
    with server.under_load():
        server.write(version, prelude)
        server.reload("The reload failed")

    assert server.version() == serving
    wait_until(lambda: len(server.workers) == 1)


def test_a_replacement_worker_runs_the_version_being_served_whatever_is_on_disk(server):
    serving = server.version()
    server.write("(")

    server.workers[0].kill()

    assert server.version() == serving


def test_a_version_that_hangs_as_it_loads_can_be_corrected(server):
    server.write(9, "print('stuck', flush=True); time.sleep(3600)")
    server.reload("stuck")

    server.write(3)
    server.reload("Reloaded")

    assert server.version() == 3
    wait_until(lambda: len(server.workers) == 1)


def test_the_reload_flag_follows_the_file(tmp_path):
    with VersionedServer(tmp_path, "--reload") as server:
        with server.under_load():
            server.write(2)
            wait_until(lambda: server.version() == 2)

        server.process.terminate()
        assert server.process.wait(20) == 0

"""A template process, as `Template` starts it. It imports libraries, and forks workers that have them.

A request is one byte, and its reply is a line. With a descriptor, it asks for a worker that will be told
the rest through that socket, and the reply is the worker's pid. Without, a line of JSON follows with
modules to import, and the reply is empty or names a hazard.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import socket
import sys

from unbatch.workers.files import recorder
from unbatch.workers.life import run_worker
from unbatch.workers.modules import hand_down_modules, imported_modules, is_installed, read_again
from unbatch.workers.sharing.hazards import Hazards
from unbatch.workers.sharing.seeds import Generators
from unbatch.workers.sharing.watcher import origin_of, watcher

_PR_SET_NAME, _PR_GET_NAME = 15, 16
_MOST_DESCRIPTORS = 32
_READ_BYTES = 2**12


class Libraries:
    def __init__(self) -> None:
        self.generators = Generators()
        self.origins: dict[str, str | None] = {}  # of the top-level modules
        self._hazards = Hazards()
        self._earlier_modules = set(sys.modules)
        self._folders = _library_folders()
        recorder.start()  # a library may read settings or weights as it is imported

    def load(self, names: list[str], import_path: list[str]) -> str | None:
        """Returns the hazard, if there is one."""
        sys.path += [folder for folder in import_path if folder not in sys.path]
        for name in names:
            with contextlib.suppress(Exception):  # the list has those that were only tried, too
                importlib.import_module(name)
        gc.collect()
        new_objects = gc.get_objects()
        gc.freeze()  # or each worker's collector would write to every object, and so copy its page
        self.generators.look_among(new_objects)
        hand_down_modules()
        new_modules = sys.modules.keys() - self._earlier_modules
        self.origins = {name: origin_of(name) for name in new_modules if "." not in name}
        self._folders = _library_folders()
        return self._hazards.find(new_objects)

    def have_changed_on_disk(self) -> bool:
        """A child does the looking, as what the template writes to is no longer shared with its workers."""
        if not (pid := os.fork()):
            try:
                files = imported_modules(None)
                has_other_code = read_again(files) != files or _library_folders() != self._folders
                os._exit(has_other_code or recorder.has_read_changed_files())
            finally:
                os._exit(1)
        return bool(os.waitpid(pid, 0)[1])


def _library_folders() -> dict[str, int]:
    """With the times at which they last changed."""
    folders = [folder for folder in sys.path if is_installed(folder + "/") and os.path.isdir(folder)]
    return {folder: os.stat(folder).st_mtime_ns for folder in folders}


def serve(server: socket.socket, libraries: Libraries) -> socket.socket:
    """Only a forked worker comes back from this, with its own socket to the server."""
    while True:
        request, descriptors, *_ = socket.recv_fds(server, 1, 1)
        if not request or libraries.have_changed_on_disk():
            sys.exit()
        if descriptors:
            if _fork_orphan(server):
                return socket.socket(fileno=descriptors[0])
            os.close(descriptors[0])
        else:
            with server.makefile("rb") as lines:
                hazard = libraries.load(*json.loads(lines.readline()))
            server.sendall(f"{hazard or ''}\n".encode())


def _fork_orphan(server: socket.socket) -> bool:
    """True in the new process. Its parent exits at once, so that the server adopts it."""
    if parent := os.fork():
        os.waitpid(parent, 0)
        server.sendall(b"\n")  # the end of the reply, now that the adoption has happened
        return False
    try:
        if pid := os.fork():
            os.setpgid(pid, pid)
            server.sendall(b"%d" % pid)
            os._exit(0)
    except OSError:
        os._exit(1)
    return True


def main() -> None:
    prctl, usual_name = ctypes.CDLL(None).prctl, ctypes.create_string_buffer(16)
    prctl(_PR_GET_NAME, usual_name)
    prctl(_PR_SET_NAME, b"template")  # in `top`, as its workers have the same command line
    # The first worker has shown whatever these libraries have to say as they are imported.
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    with socket.socket(fileno=int(sys.argv.pop())) as template_socket:
        template_socket.set_inheritable(False)
        libraries = Libraries()
        worker_socket = serve(template_socket, libraries)

    with worker_socket:
        message, descriptors, *_ = socket.recv_fds(worker_socket, _READ_BYTES, _MOST_DESCRIPTORS)
    if not message:
        os._exit(0)
    for standard in (1, 2):
        os.dup2(descriptor := descriptors.pop(0), standard)
        os.close(descriptor)
    prctl(_PR_SET_NAME, usual_name)
    server_pid, log_level, own_package = json.loads(message)
    libraries.generators.seed_anew()
    watcher.start(own_package, libraries.origins)
    run_worker(server_pid, log_level, descriptors)


if __name__ == "__main__":
    main()

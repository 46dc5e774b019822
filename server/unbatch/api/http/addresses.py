"""Where the server listens: a TCP port, a Unix socket, or both, and under which path."""

import contextlib
import errno
import re
import socket
from collections.abc import Iterator
from pathlib import Path

from unbatch.api.settings import ServerSettings
from unbatch.models.errors import LoadError

# A root such as /v1 begins our own paths too. These have been stripped of it already.
_OWN_PATH = re.compile(rb"/v[12]/(models|health|repository|embeddings|rerank)\b")


@contextlib.contextmanager
def bind(settings: ServerSettings, scheme: str) -> Iterator[tuple[list[socket.socket], str]]:
    """The listening sockets, and the server's URL."""
    with contextlib.ExitStack() as stack:
        sockets, url = [], f"unix:{settings.unix_socket}"
        if settings.unix_socket:
            sockets.append(stack.enter_context(_bind_unix(settings.unix_socket)))
        if not settings.unix_socket or settings.model_fields_set & {"host", "port"}:
            sockets.append(stack.enter_context(bind_tcp(settings.host, settings.port)))
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            url = f"{scheme}://{host}:{sockets[-1].getsockname()[1]}"
        yield sockets, url


def without_root(url: bytes, root_path: bytes) -> bytes:
    """Some proxies strip the path that they serve us under, and some pass it on."""
    has_root = url.startswith(root_path + b"/") and not _OWN_PATH.match(url)
    return url[len(root_path) :] if has_root else url


def bind_tcp(host: str, port: int, flag: str = "--port") -> socket.socket:
    is_ipv6 = ":" in host
    try:
        return socket.create_server(
            (host, port),
            family=socket.AF_INET6 if is_ipv6 else socket.AF_INET,
            dualstack_ipv6=is_ipv6 and socket.has_dualstack_ipv6(),  # so that :: takes IPv4 callers too
        )
    except OSError as error:
        raise LoadError(
            f"Can't listen on {host} port {port}: {error.strerror}. Try another --host or {flag}."
        ) from None


@contextlib.contextmanager
def _bind_unix(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listening:
        try:
            if _is_left_behind(path):
                path.unlink()
            listening.bind(str(path))
            listening.listen()
        except OSError as error:
            raise LoadError(
                f"Can't listen on {path}: {error.strerror or error}. Try another --unix-socket."
            ) from None
        try:
            yield listening
        finally:
            listening.close()
            with contextlib.suppress(OSError):
                if _is_left_behind(path):  # the next server may have taken it over by now
                    path.unlink()


def _is_left_behind(path: Path) -> bool:
    """Whether it is a socket's file on which nothing listens. That outlives a server that was killed."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return path.is_socket() and probe.connect_ex(str(path)) == errno.ECONNREFUSED

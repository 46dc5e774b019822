"""Connections that are waiting for their next request."""

import os
import time
from collections import deque
from typing import Generic, Protocol, TypeVar

from unbatch_client.errors import Unavailable
from unbatch_client.transport.messages import Reply

# Routers forget a quiet connection without telling either end, and Unbatch closes one after 75 s.
MAX_IDLE_S = 60


class Reusable(Protocol):
    def is_reusable(self) -> bool: ...
    def close(self) -> None: ...


Connection = TypeVar("Connection", bound=Reusable)


class IdleConnections(Generic[Connection]):
    """A stack of idle connections, newest first. Threads may share it, since a deque is thread-safe."""

    def __init__(self) -> None:
        self._stack: deque[tuple[Connection, float, int]] = deque()  # each with its expiry and its process

    def put(self, connection: Connection, last_reply: Reply) -> None:
        """Keeps the connection for another request, or closes it."""
        # Where a balancer spreads connections, as in Kubernetes, only a new one can reach another replica.
        if last_reply.keep_alive and last_reply.status != Unavailable.status:
            self._stack.append((connection, time.monotonic() + MAX_IDLE_S, os.getpid()))
        else:
            connection.close()

    def take(self) -> Connection | None:
        while True:
            try:
                connection, expires_at, owner_pid = self._stack.pop()
            except IndexError:
                return None
            # A forked child that used its parent's socket could read the parent's answers.
            if owner_pid == os.getpid() and time.monotonic() < expires_at and connection.is_reusable():
                return connection
            connection.close()

    def close(self) -> None:
        while connection := self.take():
            connection.close()

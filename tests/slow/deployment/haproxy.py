"""HAProxy on loopback, with docker/haproxy.cfg as it is shipped."""

import contextlib

from tests.slow.deployment.programs import DOCKER, running, status_of
from tests.support.serving import free_port


@contextlib.contextmanager
def haproxy(addresses, nameserver=None, **variables):
    """Yields the URL, once a replica answers through it. Up to three addresses, as HOST:PORT."""
    listen, nothing = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    padded = [*addresses, nothing, nothing][:3]
    env = {f"REPLICA_{number}": address for number, address in enumerate(padded, 1)}
    env |= {"LISTEN": listen, "NAMESERVER": nameserver or nothing, **variables}
    url = f"http://{listen}"
    command = ["haproxy", "-f", DOCKER / "haproxy.cfg"]
    with running(*command, env=env, until=lambda: status_of(f"{url}/v2/health/serving") == 200):
        yield url

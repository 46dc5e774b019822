import socket
import tempfile
from pathlib import Path

import httpx
import pytest

import unbatch
from tests.support.sockets import Caller, echoing_site, settle
from tests.support.wire import head, post
from unbatch.api.http.addresses import bind
from unbatch.api.settings import ServerSettings


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # tmp_path may be too long for a socket
        yield Path(folder) / "unbatch.sock"


def listen(**settings):
    return bind(ServerSettings.check(settings, "Settings"), "http")


def test_a_server_on_a_unix_socket_under_a_root_path(path):
    target = f"{Path(__file__).parents[1]}/served_models.py:negate"
    with (
        unbatch.Server(target, unix_socket=path, root_path="ml/") as server,
        httpx.Client(transport=httpx.HTTPTransport(uds=str(path)), base_url="http://proxy") as http,
    ):
        assert server.url == f"unix:{path}"
        for root in ("", "/ml"):
            reply = http.post(f"{root}/v1/models/negate:predict", json={"instances": [[1] * 40_000]})
            assert reply.json() == {"predictions": [[-1] * 40_000]}
            assert http.get(f"{root}/docs").status_code == 200
    assert not path.exists()


def test_a_port_is_opened_beside_the_socket_only_if_it_is_asked_for(path):
    with listen(unix_socket=path) as (sockets, _):
        assert [each.family for each in sockets] == [socket.AF_UNIX]
    with listen(unix_socket=path, port=0) as (sockets, url):
        assert [each.family for each in sockets] == [socket.AF_UNIX, socket.AF_INET]
        assert url.startswith("http://127.0.0.1:")


def test_only_a_dead_servers_file_is_replaced(path):
    with socket.socket(socket.AF_UNIX) as killed:
        killed.bind(str(path))
    with listen(unix_socket=path):
        with pytest.raises(unbatch.LoadError, match="in use"), listen(unix_socket=path):
            pass
        assert path.is_socket()

    path.write_text("mine")
    with pytest.raises(unbatch.LoadError, match="in use"), listen(unix_socket=path):
        pass
    assert path.read_text() == "mine"


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="There is no IPv6 here.")
def test_an_ipv6_listener_takes_ipv4_callers():
    # Loopback, as IPv6 writes it. It needs the same kind of socket as :: does.
    with (
        listen(host="::ffff:127.0.0.1", port=0) as ([listening], _),
        socket.create_connection(("127.0.0.1", listening.getsockname()[1])),
        listening.accept()[0] as accepted,
    ):
        assert accepted.getpeername()[0] == "::ffff:127.0.0.1"


@pytest.mark.parametrize(
    ("root_path", "sent", "routed"),
    [
        ("/a/b", "/a/b/v2?x=1", "/v2?x=1"),
        ("/ml", "/mlx/v2", "/mlx/v2"),
        ("/embed", "/embed", "/embed"),
        ("/v1", "/v1/v1/models/a:predict", "/v1/models/a:predict"),
        ("/v1", "/v1/models/a:predict", "/v1/models/a:predict"),
        ("/", "/v2", "/v2"),
    ],
)
async def test_the_root_path_is_taken_off_if_the_proxy_left_it_on(root_path, sent, routed):
    site = echoing_site(root_path=root_path)
    Caller(site).send(post(sent, b"{}"))
    await settle()

    assert [exchange.url.decode() for exchange in site.seen] == [routed]


@pytest.mark.parametrize(("route", "status"), [("/ml/v2/health/ready", 200), ("/ml/v2/models", 401)])
async def test_only_the_probes_need_no_key_under_the_root_path(route, status):
    caller = Caller(echoing_site(root_path="/ml", api_key="key")).send(head(route, method="GET"))
    await settle()

    assert caller.replies[0][0] == status


@pytest.mark.parametrize("root_path", ["http://proxy/ml", "/a b", "/a/../b", "/a?b"])
def test_a_root_path_must_be_plain(root_path):
    with pytest.raises(unbatch.LoadError, match="not a plain path"):
        listen(root_path=root_path)

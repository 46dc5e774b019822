"""A server's address, TLS settings and API key, and the HTTP requests that are made from them."""

import functools
import os
import ssl
from urllib.parse import quote

import httpx

from unbatch_client import __version__
from unbatch_client.errors import brief
from unbatch_client.transport.messages import Request
from unbatch_client.wire import frames
from unbatch_client.wire.assumed_types import ASSUMED_TYPES_HEADER
from unbatch_client.wire.codec import JSON_LENGTH_HEADER, Buffer

DEFAULT_URL = "http://127.0.0.1:8000"
USER_AGENT = f"unbatch-client/{__version__}"

_STREAM_PATH = f"/infer?{frames.QUERY}"
_JSON_HEADERS = b"Content-Type: application/json\r\n"
_BINARY_HEADERS = f"Content-Type: application/octet-stream\r\n{JSON_LENGTH_HEADER}: %d\r\n".encode()


class Endpoint:
    def __init__(self, url: str, api_key: str | None = None, tls: ssl.SSLContext | None = None) -> None:
        self.unix_socket, http_url = _split_unix_socket(url)
        self._base = _parse_url(http_url)
        self._shown = url if self.unix_socket else str(self._base).rstrip("/")
        headers = {"Host": self._base.netloc.decode(), "User-Agent": USER_AGENT, **_authorization(api_key)}
        self._common_headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()
        # Parsing a URL takes longer than a small call.
        self._route = functools.lru_cache(self._make_route)
        is_https = self._base.scheme == "https"
        if tls and not is_https:
            raise ValueError(f"TLS settings were given, but {self} is not encrypted. Use an https:// URL.")
        self.tls = (tls or httpx.create_ssl_context()) if is_https else None
        self.host = self._base.raw_host.decode()
        self.port = self._base.port or (443 if is_https else 80)

    def __str__(self) -> str:
        return self._shown

    def get(self, path: str) -> Request:
        url, head = self._route(b"GET", path)
        return Request("GET", url, head + b"\r\n", [])

    def infer(
        self,
        model: str,
        body: list[Buffer],
        json_length: int | None,
        assumed_types: str | None = None,
        *,
        is_streamed: bool = False,
    ) -> Request:
        url, head = self._route(b"POST", model_path(model) + (_STREAM_PATH if is_streamed else "/infer"))
        head += _JSON_HEADERS if json_length is None else _BINARY_HEADERS % json_length
        if assumed_types:
            head += f"{ASSUMED_TYPES_HEADER}: {assumed_types}\r\n".encode()
        head += b"Content-Length: %d\r\n\r\n" % sum(map(len, body))
        return Request("POST", url, head, body, is_streamed)

    def _make_route(self, method: bytes, path: str) -> tuple[httpx.URL, bytes]:
        """The URL, and the part of a request's head that is the same in every call."""
        url = httpx.URL(str(self._base).rstrip("/") + path)
        return url, b"%b %b HTTP/1.1\r\n%b" % (method, url.raw_path, self._common_headers)


@functools.lru_cache
def model_path(model: str) -> str:
    """The path of a model's routes. It keeps slashes, as in `team/model` and `NAME/versions/2`."""
    if {"", ".", ".."} & set(model.split("/")):
        raise ValueError(f"{brief(model)} is not a model's name.")
    return f"/v2/models/{quote(model)}"


def _split_unix_socket(url: str) -> tuple[str | None, str]:
    """The socket in unix:PATH or unix:PATH:/PREFIX, as nginx writes them, and the URL to ask it for."""
    if not url.startswith("unix:"):
        return None, url
    path, _, prefix = url.removeprefix("unix:").removeprefix("//").partition(":/")
    if not path:
        raise ValueError(f"{brief(url)} names no socket. Write unix:/run/unbatch.sock, for example.")
    return path, f"http://localhost/{prefix}"


def _parse_url(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL as error:
        raise ValueError(f"The URL can't be read: {error}.") from None
    if parsed.userinfo:
        raise ValueError("The URL holds a user name or password, which would not be sent. Use an API key.")
    is_plain = parsed.host and not parsed.query and not parsed.fragment
    if parsed.scheme not in ("http", "https") or not is_plain or not 0 <= (parsed.port or 0) < 1 << 16:
        raise ValueError(f"{brief(url)} is not a server's URL, such as {DEFAULT_URL}.")
    return parsed


def _authorization(api_key: str | None) -> dict[str, str]:
    # A key read from a file usually ends in a newline.
    key = (os.environ.get("UNBATCH_API_KEY", "") if api_key is None else api_key).strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("The API key holds a character that a header can't carry. Use printable ASCII.")
    return {"Authorization": f"Bearer {key}"} if key else {}

"""The settings of the server as a whole. A model's own are in models/settings.py."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FilePath,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)

from unbatch.models.settings import ModelSettings, Settings, refuse_unknown, split_commas
from unbatch_client.wire.json_text import LEAST_JSON_DEPTH, MAX_JSON_DEPTH

_ORIGIN = re.compile(r"\*|[a-z][a-z\d+.-]*://[^\s/?#*@]+")
_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")


def _check_origins(origins: tuple[str, ...]) -> tuple[str, ...]:
    """Each origin as a browser writes it."""
    origins = tuple(_DEFAULT_PORT.sub(r"\1\2", each.lower().removesuffix("/")) for each in origins)
    for origin in origins:
        if not _ORIGIN.fullmatch(origin):
            raise ValueError(
                f"{origin!r} is not an origin. Give a scheme and a host, as in http://localhost:3000"
            )
    return origins


def _check_root_path(path: str) -> str:
    """With a slash before it, and none after."""
    plain = f"/{path.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", plain, re.ASCII):
        raise ValueError(f"{path!r} is not a plain path. Give one like /ml")
    return plain


def _lower(value: object) -> str:
    return str(value).lower()


class ServerSettings(Settings):
    host: str = "127.0.0.1"
    """The address to listen on. 0.0.0.0 opens the server to the network, and :: to IPv6 as well."""

    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """0 picks a free port."""

    grpc_port: Annotated[int, Field(ge=0, le=65535)] | None = None
    """Serve gRPC too, on this port. It needs the extra `grpc`."""

    unix_socket: Path | None = None
    """A socket's file to listen on. The server then opens no port, unless host or port is set too."""

    root_path: Annotated[str, AfterValidator(_check_root_path)] = ""
    """The path under which a proxy serves the API, such as /ml. The proxy may strip it or not."""

    api_key: SecretStr | None = None
    """A bearer token that every route but health requires. Prefer UNBATCH_API_KEY to the flag."""

    cors_origins: Annotated[
        tuple[str, ...], BeforeValidator(split_commas), AfterValidator(_check_origins)
    ] = ()
    """Web origins whose pages may call the server, such as https://app.example.com, or * for any."""

    tls_cert: FilePath | None = None
    """A PEM certificate chain, to serve HTTPS."""

    tls_key: FilePath | None = None
    """Its private key, unless that is in the same file."""

    max_body_bytes: PositiveInt = 2**26
    """A request's body, before and after decompression."""

    max_header_bytes: PositiveInt = 2**16
    """A request's URL and headers."""

    max_json_depth: Annotated[int, Field(ge=LEAST_JSON_DEPTH, le=500)] = MAX_JSON_DEPTH
    """How deeply a request's JSON may nest."""

    max_strings: PositiveInt = 2**18
    """String elements in one request."""

    max_buffered_bytes: PositiveInt = 2**30
    """Large bodies and unsent replies, over all connections."""

    max_connections: PositiveInt = 10_000
    """Open connections."""

    stall_timeout_seconds: PositiveFloat = 30
    """How long a client may stall while it sends a request or reads a reply."""

    keep_alive_seconds: PositiveFloat = 75
    """How long an idle connection stays open. Keep it above your clients' and proxies' own."""

    shutdown_delay_seconds: NonNegativeFloat = 0
    """After SIGTERM, keep serving this long with readiness failing, for a load balancer to notice."""

    shutdown_grace_seconds: NonNegativeFloat = 25
    """Then give accepted requests this long to finish."""

    log_format: Literal["text", "json"] = "text"
    """text, or json for one object per line."""

    log_level: Annotated[
        Literal["debug", "info", "warning", "error", "critical"], BeforeValidator(_lower)
    ] = "info"
    """debug, info, warning, error or critical: the least that the server and its models log."""

    access_log: bool = False
    """Log a line for each request."""

    reload: bool = False
    """Load the models again when their files change."""

    model_control: bool = False
    """Let callers load and unload the configured models, by Triton's routes."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert too")
        if self.api_key is not None and not self.api_key.get_secret_value().strip():
            raise ValueError("api_key is blank")
        return self


def split_settings(values: Mapping[str, Any], source: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The server's settings, and the models'. Refuses a name that is neither."""
    refuse_unknown(values, [*ModelSettings.model_fields, *ServerSettings.model_fields], source)
    server = {name: value for name, value in values.items() if name in ServerSettings.model_fields}
    return server, {name: value for name, value in values.items() if name not in server}

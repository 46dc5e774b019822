"""The image's health check: exits with 0 if the server in this container can serve any of its models."""

import http.client
import os
import ssl
import sys

TIMEOUT_S = 4


def connect() -> http.client.HTTPConnection:
    port = int(os.environ.get("UNBATCH_PORT") or 8000)
    if not os.environ.get("UNBATCH_TLS_CERT"):
        return http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_S)
    # The certificate names the public host, not this one, and nothing secret is sent.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.verify_mode = ssl.CERT_NONE
    return http.client.HTTPSConnection("127.0.0.1", port, timeout=TIMEOUT_S, context=tls)


def main() -> str | None:
    connection = connect()
    try:
        connection.request("GET", "/v2/health/serving")
        status = connection.getresponse().status
    except (OSError, http.client.HTTPException) as error:
        return (
            f"No answer on port {connection.port}: {error}. "
            "This check reads UNBATCH_PORT and UNBATCH_TLS_CERT, not flags or TOML."
        )
    return None if status == http.client.OK else f"The server is not ready ({status})."


sys.exit(main())

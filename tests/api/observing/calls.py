import json
import socket

from tests.support.serving import wait_until


def say(server, text, request_id="", model="talkative", **headers):
    headers["x-request-id"] = request_id
    return server.http.post(f"/v1/models/{model}:predict", json={"instances": [text]}, headers=headers)


def say_without_waiting(server, text, request_id):
    body = json.dumps({"instances": [text]})
    head = f"POST /v1/models/talkative:predict HTTP/1.1\r\nX-Request-Id: {request_id}\r\n"
    connection = socket.create_connection(("127.0.0.1", server.port))
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    return connection


def logged(server, **fields):
    """The entries of a JSON log that have these fields, once there is one."""

    def matching():
        entries = map(json.loads, server.log.split("\n")[:-1])
        return [entry for entry in entries if fields.items() <= entry.items()]

    return wait_until(matching)

"""A proxy in front of the real server, which misbehaves on request and remembers what it saw."""

import contextlib
import http.client
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from unbatch_client.wire.codec import JSON_LENGTH_HEADER


class Gateway(ThreadingHTTPServer):
    """`script` names the Handler method for each coming POST. After that, they are passed on."""

    request_queue_size = 128

    def __init__(self, upstream_url):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream = upstream_url.removeprefix("http://")
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = []
        self.config = None  # a status and a body, to answer the config route with
        self.posts = []  # the JSON part of each
        self.client_ports = set()
        self.user_agents = set()
        self.has_closed_one = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005]).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def close_request(self, request):
        super().close_request(request)
        self.has_closed_one.set()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.body = None
        if self.server.config and self.path.endswith("/config"):
            status, body = self.server.config
            self.reply(status, {"Content-Length": len(body)}, body)
        else:
            self.pass_on()

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        json_length = int(self.headers.get(JSON_LENGTH_HEADER, len(self.body)))
        self.server.posts.append(json.loads(self.body[:json_length]))
        self.server.client_ports.add(self.client_address[1])
        self.server.user_agents.add(self.headers["User-Agent"])
        with contextlib.suppress(ConnectionError):
            getattr(self, self.server.script.pop(0) if self.server.script else "pass_on")()

    def pass_on(self):
        self.reply(*self.ask_upstream())

    def refuse(self):
        self.reply(503, {"Retry-After": "60", "Content-Length": 16}, b'{"error":"busy"}')

    def bad_gateway(self):
        self.reply(502, {"Content-Length": 20}, b"<h1>Bad Gateway</h1>")

    def redirect(self):
        self.reply(308, {"Location": "https://models.example/v2", "Content-Length": 0}, b"")

    def hang_up(self):
        self.close_connection = True

    def answer_then_hang_up(self):
        self.pass_on()
        self.hang_up()

    def cut_short(self):
        status, headers, body = self.ask_upstream()
        self.reply(status, headers, body[:10])
        self.hang_up()

    def end_by_closing(self):
        status, headers, body = self.ask_upstream()
        del headers["content-length"]
        self.reply(status, headers, body)
        self.hang_up()

    def trickle(self):
        status, headers, body = self.ask_upstream()
        self.reply(status, headers, b"")
        for byte in body:
            time.sleep(0.2)
            self.wfile.write(bytes([byte]))

    def ask_upstream(self):
        with contextlib.closing(http.client.HTTPConnection(self.server.upstream)) as connection:
            connection.request(self.command, self.path, self.body, dict(self.headers))
            response = connection.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            return response.status, headers, response.read()

    def reply(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

"""An OTLP collector on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.serving import wait_until


class Receiver(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans = []
        self.resource = {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def request(self, request_id):
        """Its span, which is the last of its own to be sent."""
        return wait_until(
            lambda: [each for each in self.spans if attributes(each).get("unbatch.request_id") == request_id]
        )[0]

    def children(self, parent):
        return {each.name: each for each in self.spans if each.parent_span_id == parent.span_id}

    def linked(self, span):
        ids = {link.span_id for link in span.links}
        return [each for each in self.spans if each.span_id in ids]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        export = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
        for each in export.resource_spans:
            self.server.resource = attributes(each.resource)
            self.server.spans += [span for scope in each.scope_spans for span in scope.spans]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}

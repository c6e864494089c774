"""The part of a schema registry's HTTP API that readers use, on loopback."""

import base64
import contextlib
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import fastavro

USER_INFO = "reader:registry-secret"


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas = {}
        self.is_down = False

    def encode(self, schema_id, record):
        """With Confluent's framing."""
        body = io.BytesIO()
        fastavro.schemaless_writer(body, self.schemas[schema_id], record)
        return b"\0" + schema_id.to_bytes(4) + body.getvalue()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        schemas = {f"/schemas/ids/{n}": schema for n, schema in self.server.schemas.items()}
        if self.server.is_down:
            status, answer = 503, {"error_code": 50301, "message": "no leader"}
        elif (
            self.headers["Authorization"]
            != f"Basic {base64.b64encode(USER_INFO.encode()).decode()}"
        ):
            status, answer = 401, {"error_code": 401, "message": "Unauthorized"}
        elif (schema := schemas.get(urlsplit(self.path).path)) is None:
            status, answer = 404, {"error_code": 40403, "message": "Schema not found"}
        else:
            status, answer = 200, {"schema": json.dumps(schema)}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    with Registry() as registry:
        thread = threading.Thread(target=registry.serve_forever, args=[0.02])
        thread.start()
        try:
            yield registry
        finally:
            registry.shutdown()
            thread.join()

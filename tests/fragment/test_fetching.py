import gzip
import ssl
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gazette.errors import InvalidInput, Unavailable
from gazette.fragment.fetching import read_fragment_url
from gazette.protocol import broker_pb2 as pb
from tests.fragment.test_stores import CONTENT, fragment_of
from tests.support.tls import Certificates

REPLIES = {
    "/decompressed": (200, {}, CONTENT),
    "/compressed": (200, {"Content-Encoding": "gzip"}, gzip.compress(CONTENT)),
    "/cut": (200, {"Content-Length": len(CONTENT)}, CONTENT[:-1]),
    "/partial": (206, {}, CONTENT),
    "/expired": (403, {}, b""),
}


class Store(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = REPLIES[self.path.partition("?")[0]]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def address():
    with HTTPServer(("127.0.0.1", 0), Store) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("path", ["/decompressed", "/compressed"])
def test_an_offloaded_fragment_reads_whether_or_not_the_store_decompresses(address, path):
    fragment = fragment_of(pb.GZIP_OFFLOAD_DECOMPRESSION).to_proto()

    assert b"".join(read_fragment_url(address + path, fragment)) == CONTENT


@pytest.mark.parametrize("path", ["/cut", "/partial", "/expired"])
def test_a_failed_fetch_is_not_taken_for_damage(address, path):
    with pytest.raises(Unavailable, match=path) as failure:
        list(read_fragment_url(f"{address}{path}?signature=secret", fragment_of(pb.NONE)))

    assert "secret" not in str(failure.value)


@pytest.mark.parametrize("url", ["file:///../x", "file:///%2e%2e/x", "file://host/x", "data:,x"])
def test_a_url_from_a_broker_cannot_leave_the_file_root(tmp_path, url):
    (tmp_path / "root").mkdir()
    (tmp_path / "x").write_bytes(CONTENT)

    with pytest.raises(InvalidInput):
        list(read_fragment_url(url, fragment_of(pb.NONE), file_root=tmp_path / "root"))


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_private_authority_is_trusted_and_loaded_once(tmp_path, monkeypatch, variable):
    files, loads, load = Certificates(tmp_path), [], ssl.SSLContext.load_default_certs
    with HTTPServer(("127.0.0.1", 0), Store) as server, ExitStack() as stack:
        context = files.server(mutual=False).server_ssl()
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        stack.callback(server.shutdown)
        url = f"https://127.0.0.1:{server.server_port}/decompressed"
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            list(read_fragment_url(url, fragment_of(pb.NONE)))
        monkeypatch.setenv(variable, files.ca)
        monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *a: loads.append(load(*a)))
        for _ in range(2):
            assert b"".join(read_fragment_url(url, fragment_of(pb.NONE))) == CONTENT
    assert len(loads) == 1

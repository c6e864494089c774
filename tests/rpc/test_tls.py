import asyncio
import contextlib
import dataclasses
import ssl

import aiohttp
import grpc
import pytest
from aiohttp import web

from gazette import InvalidInput, Security
from gazette.rpc import loops
from gazette.rpc.channels import describe_rpc_error, open_channel
from gazette.rpc.server import Server, warn_if_exposed
from tests.support.tls import KEYS, Certificates
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("theirs"), names=["elsewhere.invalid"])


@contextlib.asynccontextmanager
async def echoing(security):
    async def echo(request, context):
        return request

    async def echo_body(request):
        return web.Response(body=await request.read())

    server = Server("127.0.0.1", 0, security=security)
    handlers = {"Echo": grpc.unary_unary_rpc_method_handler(echo)}
    server.grpc.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("t", handlers)])
    server.http.router.add_put("/echo", echo_body)
    await server.start()
    try:
        yield server
    finally:
        await server.stop(0)


async def echo(endpoint, security, data=b"hello"):
    """The reply, or else the failure as a user would read it."""
    async with open_channel(endpoint, security) as channel:
        try:
            return await channel.unary_unary("/t/Echo")(data)
        except grpc.RpcError as error:
            return describe_rpc_error(error)


@pytest.mark.parametrize("run", [asyncio.run, loops.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("mutual", [False, True])
def test_one_tls_port_serves_grpc_and_http(ours, run, mutual, caplog):
    client, data = ours.client(mutual=mutual), bytes(range(256)) * 4000

    async def scenario():
        async with (
            aiohttp.ClientSession() as session,
            echoing(ours.server(mutual=mutual)) as server,
        ):
            assert server.endpoint == f"https://127.0.0.1:{server.port}"
            assert await echo(server.endpoint, client, data * 3) == data * 3
            url, context = server.endpoint, client.client_ssl()
            async with session.put(f"{url}/echo", data=data, ssl=context) as response:
                assert await response.read() == data
            async with session.get(f"{url}/debug/metrics", ssl=context) as response:
                assert "# TYPE python_info gauge" in await response.text()

    run(scenario())
    assert not caplog.records


@pytest.mark.parametrize(
    ("offered", "chosen"), [(["h2", "http/1.1"], "http/1.1"), (["h2"], "h2"), ([], None)]
)
async def test_http2_is_chosen_only_for_a_client_that_offers_nothing_else(ours, offered, chosen):
    context = ours.client().client_ssl()
    context.set_alpn_protocols(offered)
    async with echoing(ours.server()) as server:
        _, writer = await asyncio.open_connection("127.0.0.1", server.port, ssl=context)
        assert writer.get_extra_info("ssl_object").selected_alpn_protocol() == chosen
        writer.transport.abort()


async def test_a_client_says_what_is_wrong_with_the_server(ours, theirs):
    async with echoing(theirs.server(mutual=False)) as server:
        assert "not trusted; give the right CA" in await echo(server.endpoint, ours.client())
        assert "not for this host name" in await echo(server.endpoint, theirs.client())
    async with echoing(Security()) as server:
        address = server.endpoint.replace("http", "https")
        assert "use an http:// address" in await echo(address, ours.client())


@pytest.mark.parametrize("stranger", [False, True])
async def test_mutual_tls_refuses_a_client_and_both_sides_say_why(ours, theirs, stranger, caplog):
    client = dataclasses.replace(theirs.client(mutual=stranger), ca_file=ours.ca)
    async with echoing(ours.server()) as server:
        assert "client certificate" in await echo(server.endpoint, client)
        await eventually(lambda: "certificate" in caplog.text)
        assert await echo(server.endpoint, ours.client()) == b"hello"


async def test_plaintext_against_tls_is_told_to_use_https(ours, caplog):
    async with echoing(ours.server()) as server, aiohttp.ClientSession() as session:
        address = server.endpoint.replace("https", "http")
        assert "https://" in await echo(address, Security())
        async with session.get(f"{address}/debug/ready") as response:
            assert (response.status, "https://" in await response.text()) == (400, True)
    assert caplog.text.count("spoke plaintext") == 1


@pytest.mark.parametrize("run", [asyncio.run, loops.run], ids=["asyncio", "uvloop"])
def test_unfinished_handshakes_hold_up_neither_others_nor_the_exit(ours, run):
    async def scenario():
        async with echoing(ours.server()) as server:
            stalled = [await asyncio.open_connection("127.0.0.1", server.port) for _ in range(2)]
            stalled[0][1].write(b"\x16\x03\x01")
            assert await echo(server.endpoint, ours.client()) == b"hello"
        for reader, writer in stalled:
            with contextlib.closing(writer), contextlib.suppress(ConnectionResetError):
                assert await asyncio.wait_for(reader.read(), 20) == b""

    run(scenario())


async def test_a_bad_file_is_named(ours, theirs, tmp_path):
    missing = str(tmp_path / "missing.pem")
    for (cert, key, ca), cause in [
        ((None, None, missing), f"cannot read the CA file {missing}: No such file"),
        ((None, None, ours.key), f"{ours.key} holds no PEM certificate"),
        ((ours.cert, missing, None), f"cannot read the key file {missing}"),
        ((ours.key, ours.cert, None), f"{ours.key} holds no PEM certificate"),
        ((ours.cert, theirs.key, None), f"{ours.cert} with the key {theirs.key}: .*mismatch"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            open_channel(
                "https://127.0.0.1:1", Security(cert_file=cert, cert_key_file=key, ca_file=ca)
            )
    with pytest.raises(InvalidInput, match=f"cannot read the certificate file {missing}"):
        Server(
            "127.0.0.1",
            0,
            security=Security(server_cert_file=missing, server_cert_key_file=ours.key),
        )


async def test_files_from_a_windows_editor_work(tmp_path):
    certificates = Certificates(tmp_path)
    for path in tmp_path.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    async with echoing(certificates.server()) as server:
        assert await echo(server.endpoint, certificates.client()) == b"hello"


def test_old_tls_versions_are_off(ours):
    assert ours.server().server_ssl().minimum_version >= ssl.TLSVersion.TLSv1_2


@pytest.mark.parametrize(
    ("addresses", "keys", "warning"),
    [
        (["127.0.0.1", "::1"], None, ""),
        (["0.0.0.0", "::"], None, "without auth keys"),
        (["0.0.0.0", "::"], KEYS, ""),
        (["0.0.0.0", "::"], f"{KEYS},AA==", "remove AA=="),
    ],
)
def test_listening_beyond_loopback_without_keys_warns(addresses, keys, warning, caplog):
    warn_if_exposed("http://broker:8080", addresses, Security(auth_keys=keys))
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])


async def test_a_server_checks_the_addresses_that_it_bound(monkeypatch):
    seen = []
    monkeypatch.setattr("gazette.rpc.server.warn_if_exposed", lambda _, at, __: seen.extend(at))
    async with echoing(Security()):
        assert "127.0.0.1" in seen


async def test_grpc_trusts_the_systems_authorities_as_links_and_http_do(ours, monkeypatch):
    monkeypatch.delenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", raising=False)
    async with echoing(ours.server(mutual=False)) as server:
        assert "not trusted" in await echo(server.endpoint, Security())
        monkeypatch.setenv("SSL_CERT_FILE", ours.ca)
        assert await echo(server.endpoint, Security()) == b"hello"

import asyncio
import socket
import subprocess
import sys

import aiohttp
import grpc
import pytest
from aiohttp import web

from gazette.errors import InvalidInput, Unavailable
from gazette.rpc.channels import ChannelPool, from_rpc_error, grpc_target, open_channel
from gazette.rpc.listening import addresses_for
from gazette.rpc.server import Server
from tests.support.ports import free_port


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


class Echo:
    """A server that echoes over gRPC and HTTP. Calls that say "wait" wait for `release`."""

    def __init__(self, host="localhost", port=0):
        self.server = Server(host, port)
        self.waiting = asyncio.Semaphore(0)
        self.release = asyncio.Event()
        self.cancelled = asyncio.Event()
        handlers = {"Echo": grpc.unary_unary_rpc_method_handler(self.echo)}
        self.server.grpc.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler("test", handlers)]
        )
        self.server.http.router.add_route("*", "/{path:.*}", self.echo_http)

    async def echo(self, request, context=None):
        if request == b"wait":
            self.waiting.release()
            try:
                await self.release.wait()
            except asyncio.CancelledError:
                self.cancelled.set()
                raise
        return request

    async def echo_http(self, request):
        return web.Response(body=await self.echo(await request.read()))


async def call_grpc(endpoint, data):
    async with open_channel(endpoint) as channel:
        return await channel.unary_unary("/test/Echo")(data)


async def call_http(endpoint, data):
    async with aiohttp.ClientSession() as session, session.post(endpoint, data=data) as response:
        return await response.read()


either_protocol = pytest.mark.parametrize("call", [call_grpc, call_http])


@pytest.fixture
async def echo():
    echo = Echo()
    await echo.server.start()
    yield echo
    await echo.server.stop(0)


@either_protocol
@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]"])
async def test_one_port_serves_both_protocols_in_both_families(echo, call, host):
    if host == "[::1]" and not has_ipv6_loopback():
        pytest.skip("this machine has no IPv6")
    data = bytes(range(256)) * 4000
    assert await call(f"http://{host}:{echo.server.port}", data) == data


async def test_a_message_over_the_limit_is_refused(echo):
    with pytest.raises(grpc.RpcError) as raised:
        await call_grpc(echo.server.endpoint, bytes(5 << 20))
    assert isinstance(from_rpc_error(raised.value, "echo"), InvalidInput)


async def test_a_burst_of_calls_is_not_shed(echo):
    async with open_channel(echo.server.endpoint) as channel:
        call = channel.unary_unary("/test/Echo")
        await call(b"connect")
        assert set(await asyncio.gather(*(call(b"x") for _ in range(2500)))) == {b"x"}


async def test_readiness_outranks_a_catch_all_route(echo):
    async with aiohttp.ClientSession(echo.server.endpoint) as session:
        for ready, status in [(False, 503), (True, 200)]:
            echo.server.set_ready(ready)
            async with session.get("/debug/ready") as response:
                assert response.status == status


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST", "127.0.0.1", "::1", "127.0.0.2"])
def test_a_loopback_host_listens_on_loopback_only(host):
    assert set(addresses_for(host)) <= {"127.0.0.1", "127.0.0.2", "::1"}


def test_any_other_host_listens_everywhere():
    assert addresses_for("0.0.0.0") == ("0.0.0.0", "::")


async def test_a_port_in_use_is_one_clear_error(echo):
    with pytest.raises(InvalidInput, match=f"port {echo.server.port} is already in use"):
        Server("127.0.0.1", echo.server.port)


async def test_stopping_an_unstarted_server_frees_its_port():
    server = Server("localhost", 0)
    await server.stop(0)
    socket.create_server(("127.0.0.1", server.port)).close()


async def test_a_restart_takes_the_same_port_at_once_and_channels_reconnect():
    echo = Echo(port=free_port())  # One of the system's choosing could go to another meanwhile.
    await echo.server.start()
    pool = ChannelPool()
    channel = pool.get(echo.server.endpoint)
    call = channel.unary_unary("/test/Echo")
    assert await call(b"before") == b"before"
    await echo.server.stop(0)
    with pytest.raises(grpc.RpcError) as raised:
        await call(b"meanwhile")
    assert isinstance(from_rpc_error(raised.value, "echo"), Unavailable)
    # A call can fail before its channel has let go of the old connection.
    while (state := channel.get_state()) == grpc.ChannelConnectivity.READY:
        await channel.wait_for_state_change(state)

    again = Echo(port=echo.server.port).server
    await again.start()
    assert await call(b"after", wait_for_ready=True) == b"after"
    await pool.close()
    await again.stop(0)


@either_protocol
async def test_stopping_lets_a_running_call_finish(echo, call):
    running = asyncio.create_task(call(echo.server.endpoint, b"wait"))
    await echo.waiting.acquire()
    stopping = asyncio.create_task(echo.server.stop(60))
    assert not (await asyncio.wait([stopping], timeout=0.05))[0]
    echo.release.set()
    assert await running == b"wait"
    await stopping


@either_protocol
async def test_stopping_cancels_a_call_that_outlasts_the_grace(echo, call):
    running = asyncio.create_task(call(echo.server.endpoint, b"wait"))
    await echo.waiting.acquire()
    await echo.server.stop(0.05)
    await echo.cancelled.wait()
    with pytest.raises((grpc.RpcError, aiohttp.ClientError)):
        await running


@either_protocol
async def test_a_handler_is_cancelled_when_its_caller_leaves(echo, call):
    running = asyncio.create_task(call(echo.server.endpoint, b"wait"))
    await echo.waiting.acquire()
    running.cancel()
    await asyncio.wait_for(echo.cancelled.wait(), 60)


async def test_channels_ignore_proxy_variables(echo, monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        for name in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{refusing.getsockname()[1]}")
        for name in ("no_grpc_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        assert await call_grpc(echo.server.endpoint, b"direct") == b"direct"


@pytest.mark.parametrize(
    ("url", "target"),
    [
        ("http://broker", "dns:///broker:80"),
        ("HTTPS://broker/", "dns:///broker:443"),
        ("http://[::1]:8080", "dns:///[::1]:8080"),
        ("unix://host/run/broker.sock", "unix:/run/broker.sock"),
    ],
)
def test_an_endpoint_names_its_target(url, target):
    assert grpc_target(url) == target


@pytest.mark.parametrize("url", ["", "localhost:8080", "http://", "http://a:port", "ftp://a"])
def test_a_bad_address_shows_a_good_one(url):
    with pytest.raises(InvalidInput, match="http://localhost:8080"):
        grpc_target(url)


SERVE_SPAWN_AND_DIE = """
import asyncio, os, signal, subprocess, grpc
from gazette.rpc import channels, loops, server

async def main():
    serving = server.Server("localhost", 0)
    await serving.start()
    channel = channels.open_channel(serving.endpoint)
    await channel.channel_ready()
    await (await asyncio.create_subprocess_exec("true")).wait()
    subprocess.run("true", preexec_fn=os.getpid)
    await channel.close()
    print("served", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

loops.run(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the socket needs its file")
def test_a_server_forks_in_silence_and_leaves_no_file_when_killed(tmp_path_factory):
    temporary = tmp_path_factory.mktemp("t")
    result = subprocess.run(
        [sys.executable, "-c", SERVE_SPAWN_AND_DIE],
        env={"PATH": "/usr/bin:/bin", "TMPDIR": str(temporary)},
        capture_output=True,
        text=True,
    )
    assert (result.stdout, result.stderr, result.returncode) == ("served\n", "", -9)
    assert list(temporary.iterdir()) == []

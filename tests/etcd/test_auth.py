"""A real etcd that demands passwords, and a role that is limited to Gazette's prefix."""

import asyncio
import contextlib
import os
import traceback

import grpc
import psutil
import pytest
from cryptography.hazmat.primitives import serialization

import gazette
from examples.word_count.app import Word, WordCount, words
from gazette.errors import Unauthorized
from gazette.etcd.client import EtcdClient
from gazette.etcd.embedded.server import EmbeddedEtcd
from gazette.etcd.stubs import rpc
from gazette.rpc.security import Security
from tests.support.brokers import BrokerProcess
from tests.support.etcd import RealEtcd
from tests.support.tls import Certificates
from tests.support.waiting import eventually

PASSWORD = "pä55 w0rd:@/"
LOGIN = Security(user="gazette", password=PASSWORD)


def administer(etcd, method, **fields):
    with grpc.insecure_channel(f"127.0.0.1:{etcd.port}", [("grpc.enable_http_proxy", 0)]) as line:
        stub, metadata = rpc.AuthStub(line), []
        with contextlib.suppress(grpc.RpcError):  # Until auth is on.
            root = rpc.AuthenticateRequest(name="root", password="root")
            metadata = [("token", stub.Authenticate(root).token)]
        request = getattr(rpc, f"Auth{method.removeprefix('Auth')}Request")(**fields)
        getattr(stub, method)(request, metadata=metadata)


def demand_passwords(etcd):
    for name, password in [("root", "root"), ("gazette", PASSWORD)]:
        administer(etcd, "UserAdd", name=name, password=password)
        administer(etcd, "RoleAdd", name=name)
        administer(etcd, "UserGrantRole", user=name, role=name)
    prefix = {"permType": "READWRITE", "key": b"/gazette/", "range_end": b"/gazette0"}
    administer(etcd, "RoleGrantPermission", name="gazette", perm=prefix)
    administer(etcd, "AuthEnable")


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """Its tokens are JWTs, which expire after two seconds however busy they are."""
    files = Certificates(folder := tmp_path_factory.mktemp("jwt"))
    with open(files.key, "rb") as private:
        public = serialization.load_pem_private_key(private.read(), None).public_key()
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    (folder / "public.pem").write_bytes(public.public_bytes(*form))
    tokens = f"jwt,pub-key={folder}/public.pem,priv-key={files.key},sign-method=ES256,ttl=2s"
    with RealEtcd(flags={"auth-token": tokens, "bcrypt-cost": 4}) as etcd:
        demand_passwords(etcd)
        yield etcd


async def expired(client):
    """Waits until etcd refuses the token that the client holds now."""
    endpoint, metadata = await client._members.connected(5), client._members.login.metadata

    async def is_refused():
        try:
            await endpoint.kv.Range(rpc.RangeRequest(key=b"/gazette/"), metadata=metadata)
        except grpc.RpcError as error:
            return error.code() == grpc.StatusCode.UNAUTHENTICATED

    await eventually(is_refused)


@pytest.mark.long
async def test_writes_leases_and_watches_outlast_tokens_and_changes_to_other_users(guarded):
    async with EtcdClient([guarded.endpoint], LOGIN, timeout=1) as client:
        lease, _ = await client.grant(60)
        revision = await client.put("/gazette/a/k", b"1", lease)
        await expired(client)
        async with contextlib.aclosing(client.watch("/gazette/a/", revision)) as commits:
            quiet = asyncio.ensure_future(anext(commits))
            for _ in range(2):  # The watch probes its member meanwhile.
                await client.get("/gazette/a/k")
                await expired(client)
            assert await client.renew(lease) > 0
            assert await client.put("/gazette/a/k", b"2") == revision + 1
            assert (await quiet).revision == revision + 1
        administer(guarded, "UserAdd", name="another", password="another")
        written = await asyncio.gather(*(client.put("/gazette/a/k", b"3") for _ in range(5)))
        assert sorted(written) == list(range(revision + 2, revision + 7))


@pytest.mark.parametrize(
    "security, key, remedy",
    [
        (Security(), "/gazette/k", "give --etcd.user"),
        (Security(user="gazette", password=PASSWORD + "!"), "/gazette/k", "check --etcd.user"),
        (LOGIN, "/other/k", "role needs readwrite"),
    ],
)
async def test_a_refusal_says_what_to_do_and_shows_no_password(guarded, security, key, remedy):
    async with EtcdClient([guarded.endpoint], security) as client:
        with pytest.raises(Unauthorized, match=remedy) as refusal:
            await client.put(key, b"")
    assert PASSWORD not in "".join(traceback.format_exception(refusal.value)) + repr(security)


async def test_a_password_in_the_address_is_neither_used_nor_shown(guarded, caplog):
    address = guarded.endpoint.replace("//", f"//gazette:{PASSWORD}@")
    async with EtcdClient([address]) as client:
        with pytest.raises(Unauthorized) as refusal:
            await client.get("/gazette/k")
    assert "is ignored" in caplog.text
    assert PASSWORD not in caplog.text + str(refusal.value)


async def test_a_client_with_a_password_works_before_and_after_etcd_demands_it(tmp_path):
    await (embedded := EmbeddedEtcd(tmp_path / "etcd.db")).start()
    async with EtcdClient([embedded.endpoint], LOGIN) as client:
        assert await client.get("/gazette/k") is None
    await embedded.stop()
    with RealEtcd(flags={"bcrypt-cost": 4}) as etcd:
        async with EtcdClient([etcd.endpoint], LOGIN) as client:
            revision = await client.put("/gazette/k", b"1")
            demand_passwords(etcd)
            assert await client.put("/gazette/k", b"2") == revision + 1
            for method in ("AuthDisable", "AuthEnable"):  # Which forgets every token.
                administer(etcd, method)
            assert await client.put("/gazette/k", b"3") == revision + 2


async def test_a_broker_and_a_consumer_work_within_the_prefix(guarded, tmp_path):
    flags = ["--etcd.user=gazette", "--log.level=debug", "--broker.default-store=file:///"]
    flags.append("--broker.default-replication=1")
    variables = os.environ | {"ETCD_PASSWORD": PASSWORD}
    with BrokerProcess(guarded.endpoint, tmp_path, *flags, env=variables) as broker:
        serving = gazette.serve(
            WordCount, broker=broker.endpoint, etcd=guarded.endpoint, etcd_security=LOGIN, port=0
        )
        async with serving as address, gazette.AsyncClient(broker.endpoint, consumer=address) as c:
            position = await c.publish(words, [Word("be"), Word("be")])
            assert await c.query(WordCount.count, word="be", after=position) == 2
        server = psutil.Process(broker.process.pid)
        (keeper,) = server.children()
        shown = [*server.cmdline(), *keeper.cmdline(), broker.output()]
        assert [text for text in shown if PASSWORD in text] == []
        assert broker.stop() == 0

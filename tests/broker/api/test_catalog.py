import grpc
import pytest

from gazette.protocol import broker_pb2 as pb
from gazette.protocol import extension_pb2
from gazette.protocol.extension_pb2_grpc import BrokerExtensionStub
from gazette.protocol.selectors import parse_selector
from tests.broker.calls import spec_of


async def listed(calls, selector, **parameters):
    request = pb.ListRequest(selector=parse_selector(selector), **parameters)
    return [response async for response in calls.stub.List(request)]


async def test_a_list_comes_in_pages_by_name(calls, name):
    names = [f"{name}/{i:02}" for i in range(26)]
    await calls.stub.Apply(pb.ApplyRequest(changes=[{"upsert": spec_of(n)} for n in names[::-1]]))
    pages = await listed(calls, f"prefix={name}/")
    assert [journal.spec.name for page in pages for journal in page.journals] == names
    assert [page.HasField("header") for page in pages] == [True, False]
    [nothing] = await listed(calls, "name=no/such")
    assert nothing.HasField("header") and not nothing.journals


async def test_apply_checks_revisions(calls, name):
    revision = (await calls.apply(upsert=spec_of(name))).header.etcd.revision
    assert (await listed(calls, f"name={name}"))[0].journals[0].mod_revision == revision
    for stale in ({"upsert": spec_of(name)}, {"delete": name, "expect_mod_revision": revision + 1}):
        assert (await calls.apply(**stale)).status == pb.ETCD_TRANSACTION_FAILED
    assert (await calls.apply(delete=name, expect_mod_revision=revision)).status == pb.OK
    assert (await calls.apply(delete=name, expect_mod_revision=-1)).status == pb.OK
    assert not (await listed(calls, f"name={name}"))[0].journals


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"stores": ["file:///?colour=red"]}, "colour"),
        ({"stores": ["file:///../"]}, "not a path inside"),
        ({"template": "{{ .Nonsense }}"}, "Nonsense"),
        ({"template": "../up"}, "template"),
        (
            {"labels": {"labels": [{"name": f"n{i:03}", "value": "v" * 999} for i in range(99)]}},
            "limit",
        ),
        ({"replication": 0}, "(?i)replication"),
    ],
)
async def test_a_spec_that_would_not_be_honoured_is_refused(calls, name, fields, cause):
    with pytest.raises(grpc.RpcError, match=cause) as refusal:
        await calls.apply(upsert=spec_of(name, **fields))
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


async def test_a_watch_sends_a_snapshot_whenever_its_matches_change(calls, name):
    async def snapshot():
        page = await watch.read()
        assert await watch.read() == pb.ListResponse()
        revisions.append(page.header.etcd.revision)
        return [(journal.spec.name, journal.spec.flags) for journal in page.journals]

    revisions = []
    request = pb.ListRequest(selector=parse_selector(f"prefix={name}/"), watch=True)
    watch = calls.stub.List(request)
    assert await snapshot() == []
    await calls.create(f"{name}-elsewhere")
    await calls.append(await calls.create(f"{name}/a"))  # Its route has changed too, by now.
    assert await snapshot() == [(f"{name}/a", 0)]
    await calls.apply(upsert=spec_of(f"{name}/a", flags=1), expect_mod_revision=-1)
    assert await snapshot() == [(f"{name}/a", 1)]
    watch.cancel()

    request.watch_resume.CopyFrom((await listed(calls, "name=no/such"))[0].header)
    watch = calls.stub.List(request)
    await calls.apply(delete=f"{name}/a", expect_mod_revision=-1)
    while await snapshot():
        pass
    assert revisions == sorted(set(revisions))
    watch.cancel()


async def test_a_selector_past_the_limit_is_refused(calls):
    with pytest.raises(grpc.RpcError, match="1025 labels; the limit is 1024"):
        await listed(calls, f"name in ({','.join(f'j{i}' for i in range(1025))})")


async def test_the_defaults_are_the_folder_and_one_copy(calls):
    defaults = await BrokerExtensionStub(calls.channel).Defaults(extension_pb2.DefaultsRequest())
    assert (defaults.stores, defaults.replication) == (["file:///"], 1)

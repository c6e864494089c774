"""Folders that earlier releases wrote still open. Never remake an archive to make this pass."""

import tarfile
from pathlib import Path

import pytest

import gazette
from tests.releases.apps import APPLICATIONS, COMMITTED, USERS, Click, clicks
from tests.support.dev import in_process_dev
from tests.support.waiting import eventually

ARCHIVES = sorted(Path(__file__).parent.glob("dev-*.tar.xz"))
assert ARCHIVES


async def noted(client, application, kind):
    notes = [note async for note in client.read(application.outputs[0]) if note.kind == kind]
    return {user: [note.n for note in notes if note.user == user] for user in USERS}


def for_each_user(numbers):
    return {user: list(numbers) for user in USERS}


@pytest.mark.parametrize("application", APPLICATIONS)
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name)
async def test_counting_carries_on(archive, application, tmp_path):
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path, filter="data")
    async with in_process_dev(tmp_path) as dev, gazette.AsyncClient(dev.broker_endpoint) as client:
        assert await noted(client, application, "count") == for_each_user(range(1, COMMITTED + 1))
        assert await noted(client, application, "reminder") == for_each_user([])

        serving = gazette.serve(
            application, broker=dev.broker_endpoint, etcd=dev.etcd_endpoint, port=0
        )
        async with (
            serving as address,
            gazette.AsyncClient(dev.broker_endpoint, consumer=address) as asker,
        ):
            # A click in the next minute closes the window that the folder holds.
            position = await client.publish(clicks, [Click(user, 60) for user in USERS])
            for user in USERS:
                count = await asker.query(application.count, user=user, after=position)
                assert count == COMMITTED + 2

            async def has_noted_all():
                kinds = [await noted(client, application, kind) for kind in ("reminder", "minute")]
                return all(kind[user] for kind in kinds for user in USERS)

            await eventually(has_noted_all, "the timers and the windows")

        # A store that had started afresh would have counted from 1 again.
        assert await noted(client, application, "count") == for_each_user(range(1, COMMITTED + 3))
        assert await noted(client, application, "reminder") == for_each_user([0])
        assert await noted(client, application, "minute") == for_each_user([COMMITTED + 1])

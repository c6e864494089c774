import contextlib
import itertools

import pytest

from gazette.journal.client import JournalClient
from gazette.message.topic import Topic
from gazette.message.types import Message
from gazette.rpc.loops import LoopThread
from tests.support.dev import in_process_dev

_numbers = itertools.count()


class Click(Message):
    user: str
    n: int = 1


def new_topic(partitions=1):
    return Topic(f"clicks-{next(_numbers)}", Click, partitions=partitions, key="user")


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """The address of a broker on a thread of its own, so that blocking clients can call it."""
    stack = contextlib.AsyncExitStack()
    with contextlib.closing(LoopThread()) as loop:
        dev = in_process_dev(tmp_path_factory.mktemp("dev"))
        yield loop.call(stack.enter_async_context(dev)).broker_endpoint
        loop.call(stack.aclose())


@pytest.fixture
def open_reads(monkeypatch):
    """The journals that are being read at the moment."""
    journals = []
    read = JournalClient.read

    async def watched(self, journal, *args, **options):
        journals.append(journal)
        try:
            async with contextlib.aclosing(read(self, journal, *args, **options)) as chunks:
                async for chunk in chunks:
                    yield chunk
        finally:
            journals.remove(journal)

    monkeypatch.setattr(JournalClient, "read", watched)
    return journals

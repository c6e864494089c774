import pytest

from gazette.journal.client import JournalClient
from tests.journal.scripted_broker import ScriptedBroker


@pytest.fixture
async def broker():
    async with ScriptedBroker() as broker:
        yield broker


@pytest.fixture
async def client(broker):
    async with JournalClient(broker.endpoint) as client:
        yield client

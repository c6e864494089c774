import pytest

from gazette.bucket import client
from tests.bucket.folder import StoredTopic


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "POLL_SECONDS", 0.01)
    return StoredTopic(tmp_path / "a store")

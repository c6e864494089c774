"""A long read has its next fragment verified ahead, and still meets damage in its place."""

import os

import pytest

from gazette.broker.reading import stored_reads
from gazette.errors import DataError, InvalidInput
from gazette.fragment.folder import FolderStore
from gazette.journal.client import JournalClient
from tests.journal.test_client import JOURNAL, creation
from tests.support.dev import in_process_dev
from tests.support.fragments import flip_a_bit, put_fragment


async def test_reading_ahead_fetches_each_fragment_once_and_fails_no_sooner(tmp_path, monkeypatch):
    fetched, fetch = [], stored_reads.read_any_copy

    def noting(open_store, copies, offset, end):
        fetched.append((offset, end))
        return fetch(open_store, copies, offset, end)

    monkeypatch.setattr(stored_reads, "AHEAD_AFTER_BYTES", 0)
    monkeypatch.setattr(stored_reads, "read_any_copy", noting)
    content, root = os.urandom(400), tmp_path / "dev/fragments"
    async with in_process_dev(tmp_path) as dev, JournalClient(dev.broker_endpoint) as client:
        for begin in range(0, 400, 100):
            last, file = put_fragment(root, JOURNAL, begin, content[begin : begin + 100])
        flip_a_bit(file, 5)
        await client.apply([creation(JOURNAL)])
        chunks = [chunk.data async for chunk in client.read_range(JOURNAL, 7, 250)]
        assert (b"".join(chunks), fetched) == (content[7:250], [(7, 100), (100, 200), (200, 250)])

        found = b""
        with pytest.raises(DataError, match=last.path):
            async for chunk in client.read(JOURNAL):
                found += chunk.data
        assert found == content[:300]


async def test_a_store_that_cannot_sign_is_still_read(tmp_path, monkeypatch, caplog):
    def refuse(store, path, seconds):
        raise InvalidInput("only a service account can sign URLs")

    monkeypatch.setattr(FolderStore, "signed_url", refuse)
    root = tmp_path / "dev/fragments"
    async with in_process_dev(tmp_path) as dev:
        for begin in (0, 3):
            put_fragment(root, JOURNAL, begin, b"abc")
        async with JournalClient(dev.broker_endpoint, file_root=root) as client:
            await client.apply([creation(JOURNAL)])
            assert [chunk.data async for chunk in client.read(JOURNAL)] == [b"abc", b"abc"]
            with pytest.raises(InvalidInput, match="can sign"):
                await client.fragments(JOURNAL, signed_for=60)
    assert caplog.text.count("only through this broker") == 1

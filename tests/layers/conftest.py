import pytest

from gazette.store import RocksDBStore, SQLiteStore


@pytest.fixture(scope="module", params=[RocksDBStore, SQLiteStore])
def store_class(request):
    return request.param

"""SQLStore when PostgreSQL itself crashes or fails over."""

from contextlib import ExitStack
from functools import partial

import psycopg
import pytest

from gazette.errors import Unavailable
from tests.store.helpers import checkpoint
from tests.store.test_sql import Database, database, writing

__all__ = ["database"]


def test_a_demoted_server_is_an_outage_and_not_a_failure(database, postgres):
    store = writing(database)
    store.commit(checkpoint(1))
    postgres.stop()
    (postgres._directory / "data/standby.signal").touch()
    postgres.start()
    try:
        with pytest.raises(Unavailable):
            store.begin()
        with pytest.raises(Unavailable, match="during recovery"):
            database.primary(1)
    finally:
        database.outside("SELECT pg_promote()")
    database.primary(1).commit(checkpoint(2))


def test_a_feature_that_postgresql_lacks_is_still_the_applications_error(database):
    with pytest.raises(psycopg.errors.FeatureNotSupported):
        writing(database).execute("SELECT count(*) FROM kv FOR UPDATE")


def test_a_server_that_lags_is_not_taken_for_a_newer_primary(database):
    store = database.primary()
    database.outside("UPDATE gazette_checkpoints SET fence = fence - 1 RETURNING fence")
    [(session,)] = store.execute("SELECT pg_backend_pid()")
    database.outside(f"SELECT pg_terminate_backend({session}, 10000)")
    with pytest.raises(Unavailable):
        store.begin()


@pytest.mark.parametrize(
    "inherited, used", [("off", "on"), ("local", "on"), ("remote_apply", "remote_apply")]
)
def test_a_commit_waits_for_the_disk_whatever_the_servers_default(postgres, inherited, used):
    fresh = postgres.fresh()
    options = f"{fresh.keywords['options']} -c synchronous_commit={inherited}"
    with ExitStack() as stack:
        store = writing(Database(partial(fresh, options=options), stack))
        assert store.execute("SHOW synchronous_commit").fetchall() == [(used,)]

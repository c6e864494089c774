"""The source that is measured."""

import os

import gazette
from gazette.connectors import PostgresSource

DSN = "GAZETTE_BENCH_POSTGRES"


class Account(gazette.Message):
    id: int
    owner: str
    version: int
    _op: str


accounts = gazette.Topic("accounts", Account, key="id")
source = PostgresSource("accounts-in", into=accounts, dsn=os.environ.get(DSN, ""), table="accounts")

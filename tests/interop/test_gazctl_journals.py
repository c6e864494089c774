"""Go's gazctl against our broker."""

import contextlib
import subprocess

import pytest

from gazette import Capability, Security
from tests.interop.go import Gazctl, OurBroker, environment
from tests.interop.specs import as_yaml
from tests.support.brokers import BrokerProcess, fresh_prefix
from tests.support.tls import KEYS
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def broker(etcd, root):
    with BrokerProcess(etcd, root, prefix=fresh_prefix()) as broker:
        yield broker


@pytest.fixture
def gazctl(broker, root):
    return Gazctl(root, "journals", f"--broker.address={broker.endpoint}")


@contextlib.contextmanager
def following(gazctl, home, *arguments):
    """Runs a command that never ends, and yields a function that gives its output so far."""
    with (home / "output").open("wb") as output:
        process = subprocess.Popen(gazctl.command(*arguments), stdout=output, env=environment(home))
    try:
        yield (home / "output").read_bytes
    finally:
        process.kill()
        process.wait()


def persisted(gazctl, journal):
    return [each for each in gazctl.fragments(journal) if each.get("backing_store")]


def test_it_creates_lists_changes_and_deletes_journals(gazctl):
    children = "".join(f"- name: specs/part-{number:02}\n" for number in range(60))
    gazctl("apply", input=f"{as_yaml('specs/')}children:\n{children}")
    assert len(gazctl.listed("-l", "prefix=specs/")) == 60
    assert b"specs/part-59" in gazctl("list", "-l", "team=shop", "--primary", "--replicas")

    listed = gazctl("list", "-l", "prefix=specs/", "-o", "yaml")
    gazctl("apply", input=listed.replace(b"value: shop", b"value: ads"))
    assert len(gazctl.listed("-l", "team=ads")) == 60
    assert b"ETCD_TRANSACTION_FAILED" in gazctl.attempt("apply", input=listed).stderr

    gazctl("apply", input=b"delete: true\n" + gazctl("list", "-l", "team=ads", "-o", "yaml"))
    assert gazctl.listed("-l", "prefix=specs/") == []


def test_it_appends_and_reads(gazctl, broker, root):
    gazctl("apply", input=as_yaml("data/a"))
    pieces = [b"%d" % number * 100_000 for number in range(3)]
    for piece in pieces:
        gazctl("append", "-l", "name=data/a", input=piece)
    assert gazctl("read", "-l", "name=data/a") == b"".join(pieces)

    wait_until(lambda: len(persisted(gazctl, "data/a")) >= 2, "two fragments in the store")
    direct = Gazctl(
        root, "journals", f"--broker.address={broker.endpoint}", "--broker.cache.size=9"
    )
    assert direct("read", "-l", "name=data/a", f"--file-root={root}") == b"".join(pieces)


def test_it_prunes_what_our_broker_stored(etcd, tmp_path, s3_server):
    with BrokerProcess(etcd, tmp_path, prefix=fresh_prefix()) as broker:
        gazctl = Gazctl(tmp_path, "journals", f"--broker.address={broker.endpoint}")
        spec = as_yaml("old/a", retention="1s").replace("file:///", s3_server.store_url())
        gazctl("apply", input=spec)
        gazctl("append", "-l", "name=old/a", input=b"a" * 2000)
        gazctl("append", "-l", "name=old/a", input=b"kept")
        wait_until(lambda: persisted(gazctl, "old/a"), "a fragment in the store")

        def pruned():
            gazctl("prune", "-l", "name=old/a")
            return gazctl.fragments("old/a")[0].get("begin") == 2000

        wait_until(pruned, "the first fragment to go")


def test_it_watches_listings_and_tails_journals(gazctl, tmp_path):
    gazctl("apply", input=as_yaml("tail/a"))
    with following(gazctl, tmp_path, "list", "-l", "prefix=tail/", "--watch") as output:
        wait_until(lambda: b"tail/a" in output(), "the first listing")
        gazctl("apply", input=as_yaml("tail/b"))
        wait_until(lambda: b"tail/b" in output(), "the second listing")
    with following(gazctl, tmp_path, "read", "-l", "name=tail/a", "--block") as output:
        for count in (1, 2):
            gazctl("append", "-l", "name=tail/a", input=b"line\n")
            wait_until(lambda count=count: output() == b"line\n" * count, "the line")


def test_it_suspends_a_journal_and_an_append_resumes_it(gazctl):
    def level():
        return (gazctl.listed("-l", "name=idle/a")[0]["spec"]["suspend"] or {}).get("level", "NONE")

    gazctl("apply", input=as_yaml("idle/a"))
    wait_until(lambda: gazctl.listed("-l", "name=idle/a")[0]["route"]["members"], "a broker")
    gazctl("suspend", "-l", "name=idle/a")
    assert level() == "FULL"
    gazctl("append", "-l", "name=idle/a", input=b"awake\n")
    assert level() == "NONE"
    gazctl("suspend", "-l", "name=idle/a", "--force")
    assert level() == "PARTIAL"
    assert gazctl("read", "-l", "name=idle/a") == b"awake\n"


def test_it_checks_a_stores_health(gazctl):
    assert b"is healthy" in gazctl("store-health", "file:///", "--check-delete-prefix=data/")
    assert gazctl.attempt("store-health", "file:///?unknown=option").returncode != 0


def test_it_resets_the_head_after_every_broker_was_lost(etcd, tmp_path):
    with BrokerProcess(etcd, tmp_path, prefix=fresh_prefix()) as broker:
        gazctl = Gazctl(tmp_path, "journals", f"--broker.address={broker.endpoint}")
        gazctl("apply", input=as_yaml("lost/a"))
        for piece in (b"a" * 2000, b"lost"):
            gazctl("append", "-l", "name=lost/a", input=piece)
        wait_until(lambda: persisted(gazctl, "lost/a"), "a fragment in the store")
        broker.kill()
        broker.start()
        wait_until(lambda: gazctl.listed()[0]["route"]["members"], "a broker")
        refused = gazctl.attempt("append", "-l", "name=lost/a", input=b"refused")
        assert b"INDEX_HAS_GREATER_OFFSET" in refused.stderr
        gazctl("reset-head", "-l", "name=lost/a")
        gazctl("append", "-l", "name=lost/a", input=b"new")
        assert gazctl("read", "-l", "name=lost/a") == b"a" * 2000 + b"new"


def test_it_works_with_mutual_tls_and_tokens(etcd, tmp_path, certificates):
    flags = [*certificates.server_flags("broker"), f"--broker.auth-keys={KEYS}"]
    broker = OurBroker(etcd, tmp_path, *flags, prefix=fresh_prefix(), secure=True)

    def gazctl(*flags):
        address = f"--broker.address={broker.endpoint}"
        return Gazctl(tmp_path, "journals", address, *certificates.client_flags("broker"), *flags)

    with broker:
        admin = gazctl(f"--broker.auth-keys={KEYS}")
        for name in ("open/a", "secret/a"):
            admin("apply", input=as_yaml(name))
            admin("append", "-l", f"name={name}", input=f"{name}\n")
        assert len(admin.listed("-l", "prefix=secret/")) == 1

        token = Security(auth_keys=KEYS).sign(
            Capability.LIST | Capability.READ, "name:prefix=open/"
        )
        reader = gazctl(f"--broker.auth-token={token}")
        assert reader("read", "-l", "team=shop") == b"open/a\n"
        assert b"lacks the APPLY" in reader.attempt("apply", input=as_yaml("open/b")).stderr
        assert b"Unauthenticated" in gazctl().attempt("list").stderr

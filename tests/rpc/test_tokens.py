import base64
import pickle
import time

import jwt
import pytest

from gazette import Capability, InvalidInput, Security, Unauthorized
from gazette.protocol.labels import label_set
from gazette.protocol.selectors import parse_selector
from gazette.rpc import tokens
from tests.support.tls import KEYS

SECRET = base64.b64decode(KEYS)
OTHER_KEY = base64.b64encode(bytes(range(48))).decode()
SERVER = Security(auth_keys=KEYS)
READ = Capability.READ


def bearer(algorithm="HS256", secret=SECRET, **claims):
    """Times are relative to now, and None leaves a claim out."""
    claims = {k: v for k, v in ({"cap": 8, "exp": 600} | claims).items() if v is not None}
    for name in claims.keys() & {"exp", "iat", "nbf"}:
        claims[name] += int(time.time())
    return "Bearer " + jwt.encode(claims, secret, algorithm)


def test_a_token_carries_its_capabilities_and_selector():
    token = SERVER.sign(READ | Capability.LIST, "name:prefix=shop/, !secret", seconds=60)
    claims = SERVER.verify(f"Bearer {token}", READ)
    assert claims.capability == 10
    assert 0 < claims.expires_at - time.time() <= 61
    assert claims.allows(label_set({"name": "shop/a"}))
    assert not claims.allows(label_set({"name": "shop/a", "secret": "yes"}))
    assert not claims.allows(label_set({"name": "shops"}))


@pytest.mark.parametrize("algorithm", ["HS256", "HS384"])
def test_a_token_in_gos_form_is_accepted(algorithm):
    label = {"name": "name", "value": "shop/", "prefix": True}
    selector = {"include": {"labels": [label]}, "exclude": {"labels": None}}
    header = bearer(algorithm, cap=(1 << 32) - 1, sel=selector, iat=2, aud="x", sub="someone")
    assert SERVER.verify(header, READ).selector == parse_selector("name:prefix=shop/")


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (lambda: None, "has no token"),
        (lambda: "Basic abc", "must read 'Bearer"),
        (lambda: "Bearer a.b.c", "malformed"),
        (lambda: "Bearer \udcff", "ASCII"),
        (lambda: "Bearer " + "a" * 8000, "at most"),
        (lambda: bearer(secret=bytes(48)), "not signed with any"),
        (lambda: bearer("none", None), "malformed"),
        (lambda: bearer(exp=None), "malformed.*exp"),
        (lambda: bearer(exp=-30), "expired"),
        (lambda: bearer(iat=300), "check the clocks"),
        (lambda: bearer(nbf=300), "check the clocks"),
        (lambda: bearer(cap=2 | 16), "lacks the READ capability"),
        (lambda: bearer(cap=-1), "malformed.*cap"),
        (lambda: bearer(sel="name=a"), "malformed.*sel"),
        (lambda: bearer(sel={"includes": {}}), "malformed.*includes"),
    ],
)
def test_a_bad_token_is_refused_with_its_cause(header, cause):
    with pytest.raises(Unauthorized, match=cause):
        SERVER.verify(header(), READ)


def test_a_token_that_was_accepted_still_expires():
    keys, header, now = tokens.parse_keys(KEYS), bearer(exp=60), time.time()
    tokens.verify(keys, header, READ, now + 61)
    with pytest.raises(Unauthorized, match="expired"):
        tokens.verify(keys, header, READ, now + 66)


def test_the_first_key_signs_and_any_verifies():
    rotating = Security(auth_keys=f" {OTHER_KEY},\r\n{KEYS}\n")
    rotating.verify(bearer(), READ)
    with pytest.raises(Unauthorized):
        SERVER.verify(rotating.headers(READ)["Authorization"], READ)


def test_the_rollout_key_admits_a_missing_token_but_no_bad_one():
    lenient = Security(auth_keys=f"AA==,{KEYS}")
    assert lenient.verify(None, READ).allows(label_set({"name": "any"}))
    with pytest.raises(Unauthorized):
        lenient.verify(bearer(secret=bytes(48)), READ)


def test_without_keys_nothing_is_checked_and_only_a_given_token_is_sent():
    assert Security().verify("nonsense", READ).allows(label_set({"name": "any"}))
    assert Security(auth_keys="").metadata(READ) == ()
    assert Security(auth_token="a.b.c\r\n").headers(READ) == {"Authorization": "Bearer a.b.c"}


def test_minted_tokens_are_reused_and_renewed_long_before_they_expire(monkeypatch):
    now = 1_800_000_000.0
    monkeypatch.setattr(time, "time", lambda: now)
    first = SERVER.metadata(READ)
    now += 5
    assert SERVER.metadata(READ) == first
    now += 600
    assert SERVER.verify(SERVER.metadata(READ)[0][1], READ).expires_at == now + 3600


def test_a_selector_too_long_for_a_header_is_left_out_of_a_minted_token_only():
    selector = parse_selector(f"name in ({','.join(f'shop/part-{n}' for n in range(500))})")
    assert SERVER.verify(SERVER.metadata(READ, selector)[0][1], READ).capability == READ
    with pytest.raises(InvalidInput, match="selector makes a token of over"):
        SERVER.sign(READ, selector)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"auth_keys": f"{KEYS},hunter2!"}, "key 2 is not padded base64"),
        ({"auth_keys": "AA=="}, "hold no key"),
        ({"auth_keys": " "}, "hold no key"),
        ({"auth_token": "hunter2\r\nHost: b"}, "one word"),
        ({"cert_file": "cert.pem"}, "together"),
        ({"server_cert_key_file": "key.pem"}, "together"),
        ({"server_ca_file": "ca.pem"}, "needs a server certificate"),
        ({"auth_keys": b"hunter2"}, "must be text"),
    ],
)
def test_bad_settings_are_refused_without_showing_a_secret(settings, cause):
    with pytest.raises(InvalidInput, match=cause) as raised:
        Security(**settings)
    assert "hunter2" not in str(raised.value)


def test_security_travels_to_other_processes_but_not_into_logs(tmp_path):
    security = Security(ca_file=tmp_path / "ca.pem", auth_keys=KEYS, auth_token="hunter2")
    assert pickle.loads(pickle.dumps(security)) == security
    assert KEYS not in repr(security) and "hunter2" not in repr(security)

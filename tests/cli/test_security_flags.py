import click
import pytest
from click.testing import CliRunner

from gazette import Security
from gazette.cli.common import CommandGroup
from gazette.cli.gazette import main
from gazette.cli.security_flags import client_security, etcd_security, server_security
from tests.support.tls import KEYS, Certificates


def invoke(*arguments, env=None):
    given = {}

    @click.command()
    @client_security("broker")
    @server_security("consumer")
    @etcd_security
    def command(**securities):
        given.update(securities)

    group = CommandGroup(commands={"go": command})
    return CliRunner().invoke(group, ["go", *arguments], env=env), given


def test_each_group_of_flags_and_variables_makes_its_own_security(tmp_path):
    files = Certificates(tmp_path)
    flags = [*files.server_flags("consumer"), *files.client_flags("etcd")]
    _, given = invoke(*flags, "--broker.auth-token=a.b.c", env={"CONSUMER_AUTH_KEYS": KEYS})
    assert given == {
        "broker_security": Security(auth_token="a.b.c"),
        "consumer_security": files.server(auth_keys=KEYS),
        "etcd_security": files.client(),
    }


def test_a_missing_file_stops_the_command_at_once(tmp_path):
    result, given = invoke(f"--etcd.trusted-ca-file={tmp_path}/ca.pem")
    assert (result.exit_code, given) == (1, {})
    assert f"--etcd.*: cannot read the CA file {tmp_path}/ca.pem" in result.output


@pytest.mark.parametrize(
    "saved", [b"p\xc3\xa4ss ", b"p\xc3\xa4ss \n", b"\xef\xbb\xbfp\xc3\xa4ss \r\n"]
)
def test_etcds_password_comes_from_a_file_or_a_variable(tmp_path, saved):
    (file := tmp_path / "password").write_bytes(saved)
    for flags, variable in [([f"--etcd.password-file={file}"], "another"), ([], "päss ")]:
        _, given = invoke("--etcd.user=me", *flags, env={"ETCD_PASSWORD": variable})
        assert given["etcd_security"] == Security(user="me", password="päss ")


@pytest.mark.parametrize(
    "flag, cause",
    [
        ("--etcd.password=hunter2", "--etcd.password-file"),
        ("--etcd.password-file=hunter2", "cannot read the password file"),
        ("--etcd.user=me", "must be given together"),
    ],
)
def test_a_password_given_wrongly_is_refused_and_not_repeated(flag, cause):
    result, given = invoke("--etcd.user=me", flag)
    assert (cause in result.output, "hunter2" in result.output, given) == (True, False, {})


def test_print_config_shows_etcds_user_and_not_its_password():
    variables = {"ETCD_USER": "me", "ETCD_PASSWORD": "hunter2"}
    printed = CliRunner().invoke(main, ["print-config"], env=variables).output
    assert ("User = me" in printed, "hunter2" in printed) == (True, False)

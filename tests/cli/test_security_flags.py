import click
from click.testing import CliRunner

from gazette import Security
from gazette.cli.common import CommandGroup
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

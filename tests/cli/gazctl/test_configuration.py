"""INI files, print-config, tokens and the help."""

import base64
import re
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from gazette.cli import gazette as gazette_command
from gazette.cli.gazctl import main
from gazette.cli.ini import read_defaults, settings_of
from gazette.protocol.labels import label_set
from gazette.rpc.security import Security
from gazette.rpc.tokens import Capability
from tests.cli.gazctl.harness import Gazctl, specs
from tests.support.brokers import BrokerCluster

KEYS = base64.b64encode(b"k" * 32).decode()
MANUAL = Path(__file__).parents[3] / "docs/gazctl.md"
COMMANDS = {" ".join(words): command for words, command in main.leaves()}


def active(printed):
    """The lines of an INI text that set something, each after its section."""
    sections = re.findall(r"(?ms)^\[(.*?)\]\n(.*?)(?=^\[|\Z)", printed)
    return [f"{name} {line}" for name, body in sections for line in re.findall(r"(?m)^\w.*", body)]


@pytest.mark.parametrize(
    "text",
    [
        "[journals.Broker]\nAddress = {}\n",
        '\ufeff; mine\r\n\r\n[JOURNALS.broker]\r\n  address="{}"\r\n',
        "[journals.Broker]\nbroker.address = {}",
        "[Broker]\nAddress = {}\n",
        "[journals.Broker]\nAddress = {}\n[Broker]\nAddress = wrong\n",
    ],
)
def test_the_ini_file_gives_the_address(offline, cluster, text):
    Path("gazctl.ini").write_text(text.format(cluster.broker))
    result = offline.result("journals list -l name=ab/sent")
    assert (result.stdout, result.stderr) == ("Name\n", "")


def test_a_flag_beats_a_variable_then_the_local_file_then_the_home_file(offline):
    def zone(*flags):
        printed = active(offline("print-config", *flags))
        [line] = [each for each in printed if each.startswith("journals ")]
        return line

    Path("home/.config/gazette").mkdir(parents=True)
    Path("home/.config/gazette/gazctl.ini").write_text("[journals]\nZone = home")
    assert zone() == "journals Zone = home"
    Path("gazctl.ini").write_text("[journals]\nZone = here")
    assert zone() == "journals Zone = here"
    offline.env["ZONE"] = "variable"
    assert zone() == "journals Zone = variable"
    assert zone("--zone", "flag") == "journals Zone = flag"


def test_the_file_sets_a_commands_own_flags_and_repeats_them(gazctl):
    Path("gazctl.ini").write_text("[journals.list]\nRF = true\nLabels = a\nLabels = b\n")
    assert gazctl("journals list -l name=ab/sent").split() == ["Name", "RF", "a", "b"]


def test_a_misspelt_key_gets_a_warning_and_a_broken_line_an_error(offline):
    Path("gazctl.ini").write_text("[journals.Broker]\nAdress = x\n")
    assert (
        "gazctl.ini:2: Adress is ignored; did you mean Address?"
        in offline.result("print-config").stderr
    )
    Path("gazctl.ini").write_text("[journals.Broker]\n\nAddress\n")
    assert "gazctl.ini:3: expected" in offline("print-config", status=1)


@pytest.mark.parametrize("program", [main, gazette_command.main])
def test_every_printed_key_is_read_back_as_its_flag(program, capsys):
    printed = CliRunner().invoke(program, ["print-config"]).stdout
    assert active(printed) == []
    Path("all.ini").write_text(re.sub(r"(?m)^; (\w+) =.*", r"\1 = \1", printed))
    defaults = read_defaults(Path("all.ini"), program.leaves())
    assert capsys.readouterr().err == ""
    for setting in settings_of(program.leaves()):
        level = defaults
        for word in (*setting.command, setting.option.name):
            level = level[word]
        assert level in (setting.key, [setting.key])


def test_gazette_prints_its_combined_configuration_without_secrets():
    Path("gazette.ini").write_text("[Broker]\nPort = 9000\nAllowOrigin = a\nAllowOrigin = b\n")
    env = {"ETCD_LEASE_TTL": "30s", "BROKER_AUTH_KEYS": KEYS}
    flags = ["print-config", "--broker.file-only", "--broker.id= padded"]
    printed = CliRunner().invoke(gazette_command.main, flags, env=env).stdout
    assert sorted(active(printed)) == [
        "Broker AllowOrigin = a",
        "Broker AllowOrigin = b",
        "Broker FileOnly = true",
        'Broker ID = " padded"',
        "Broker Port = 9000",
        "Etcd LeaseTTL = 30s",
    ]
    assert KEYS not in printed


def test_a_token_grants_what_was_asked_for_so_long(offline):
    assert "BROKER_AUTH_KEYS" in offline("token -c read", status=2)
    offline.env = {"CONSUMER_AUTH_KEYS": KEYS}
    token = offline("token --consumer -c READ -c list -c list -l id=totals-000 --ttl 2d").strip()
    claims = Security(auth_keys=KEYS).verify(f"Bearer {token}", Capability.READ)
    assert claims.capability == Capability.READ | Capability.LIST
    assert claims.expires_at == pytest.approx(time.time() + 2 * 86400, abs=300)
    assert [claims.allows(label_set({"id": f"totals-00{n}"})) for n in (0, 1)] == [True, False]


def test_a_broker_honours_a_minted_token(cluster, tmp_path):
    with cluster.enter(BrokerCluster(cluster.etcd, tmp_path)) as brokers:
        broker = cluster.loop.call(brokers.start(security=Security(auth_keys=KEYS)))
        owner = Gazctl(BROKER_ADDRESS=broker.endpoint, BROKER_AUTH_KEYS=KEYS)
        for directory in ("open", "shut"):
            owner.create(directory, "a")
            owner(f"journals append -l prefix={directory}/", stdin=directory)
        guest = Gazctl(BROKER_ADDRESS=broker.endpoint)
        assert "no token" in guest("journals list", status=1)
        guest.env["BROKER_AUTH_TOKEN"] = owner("token -c list -c read -l prefix!=shut/")
        assert guest("journals read -l team") == "open"
        assert "APPEND" in guest("journals append -l team", stdin="x", status=1)
        assert "APPLY" in guest("journals apply", stdin=specs("open", "b"), status=1)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_an_example_and_is_in_the_manual_with_its_flags(offline, name):
    assert re.search(rf"(?m)^ .*gazctl {name}\b", offline(name, "--help"))
    manual = MANUAL.read_text()
    assert f"`{name}" in manual
    flags = {setting.flag for setting in settings_of([((name,), COMMANDS[name])])}
    assert {f for f in flags if not re.search(rf"[-.]{f.split('.', 1)[-1]}\b", manual)} == set()

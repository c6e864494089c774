"""Topics with awkward names and values, stored as files, and the statements that describe them."""

import datetime
import decimal

import msgspec

import gazette
from gazette.message.uuids import ACK, CONTINUE, format_stamp
from gazette.protocol.labels import CSV, JSON_LINES
from tests.cli.gazctl.harness import Gazctl
from tests.support.waiting import wait_until

ODD = "a'b`d; -- e/~é"
NOON = datetime.datetime(2030, 1, 2, 12, tzinfo=datetime.UTC)


class Place(msgspec.Struct):
    city: str


class Sale(gazette.Message):
    select: str
    odd: str = msgspec.field(name=ODD, default="it's; \\ ${HOME}")
    n: int = 1
    ratio: float | None = None
    paid: bool = False
    at: datetime.datetime | None = None
    day: datetime.date | None = None
    price: decimal.Decimal | None = None
    tags: list[str] | None = None
    place: Place | None = None


FULL = Sale(
    'two\nlines, "quoted"',
    "x",
    2**62,
    0.1,
    True,
    NOON.astimezone(datetime.timezone(datetime.timedelta(hours=2))),
    NOON.date(),
    decimal.Decimal("1.10"),
    ["a"],
    Place("Köln"),
)
COLUMNS = ["uuid", "select", ODD, "n", "ratio", "paid", "at", "day", "price", "tags", "place"]
# After the UUID, in the order of `select`.
ROWS = [
    ("naive", "y", 3, None, False, NOON, None, None, None, None),
    ("old", Sale("").odd, 1, None, False, None, None, None, None, None),
    (*msgspec.structs.astuple(FULL)[:8], '["a"]', '{"city":"Köln"}'),
]


def stored_sales(broker, name, framing):
    """One message by an earlier version of the type, one with a naive time, and an ACK."""
    topic = gazette.Topic(name, Sale, content_type={"json": JSON_LINES, "csv": CSV}[framing])
    with gazette.Client(broker) as client:
        client.publish(topic, [FULL, Sale("naive", "y", 3, at=NOON.replace(tzinfo=None))])
    pending, ack = (format_stamp(1 << 60 | 5, 7, flags).decode() for flags in (CONTINUE, ACK))
    lines = {
        "json": f'{{"uuid":"{pending}","select":"old"}}\n\n{{"uuid":"{ack}"}}\n',
        "csv": f"{pending},old\n\n{ack},,,,,,,,,,\n",
    }
    Gazctl(BROKER_ADDRESS=broker)(f"journals append -l topic={name}", stdin=lines[framing])
    store(broker, name)


def store(broker, name):
    gazctl = Gazctl(BROKER_ADDRESS=broker)
    gazctl(f"journals suspend -l topic={name} --force")
    listing = f"journals fragments -l topic={name} -o json"
    wait_until(
        lambda: all('"backing_store"' in line for line in gazctl(listing).splitlines()), "uploads"
    )


def statements(broker, line, *more):
    printed = Gazctl(BROKER_ADDRESS=broker)(f"topics ddl {line}", *more)
    code = "\n".join(each for each in printed.splitlines() if not each.startswith("-- "))
    return code.removesuffix(";").split(";\n\n")

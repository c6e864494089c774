"""Pathway, with persistence on. It takes the whole file as one batch, which is its fastest way."""

# mypy: disable-error-code="import-not-found, no-untyped-call"

import time
from pathlib import Path
from typing import Any

import pathway as pw
from pathway.internals.parse_graph import G

from bench.nexmark.events import LOCAL_CATEGORY, LOCAL_STATES, SIZE, STEP, TOP
from bench.nexmark.peers.serving import serve

_TEXT = ("kind", "name", "city", "state", "extra")
_TUMBLING = pw.temporal.tumbling(SIZE)
_HOPPING = pw.temporal.sliding(STEP, SIZE)
_SESSIONS = pw.temporal.session(max_gap=SIZE + 1)

this, left, right = pw.this, pw.left, pw.right


def _read(lines: Path, fields: str, *kinds: str) -> list[Any]:
    """A table for each kind of event, with only the fields that the query needs."""
    types = {name: str if name in _TEXT else int for name in ["kind", *fields.split()]}
    columns = {name: pw.column_definition(dtype=t, default_value=t()) for name, t in types.items()}
    schema = pw.schema_builder(columns, properties=pw.SchemaProperties(append_only=True))
    events = pw.io.jsonlines.read(lines, schema=schema, mode="static", name="events")
    return [events.filter(this.kind == kind) for kind in kinds]


def _counts(lines: Path, key: str, shape: Any) -> Any:
    [bids] = _read(lines, f"{key} millis", "bid")
    return bids.windowby(this.millis, window=shape, instance=this[key]).reduce(
        key=this._pw_instance,
        bids=pw.reducers.count(),
        start_ms=this._pw_window_start,
        end_ms=this._pw_window_end + (SIZE if shape is _SESSIONS else 0),
    )


def _local_items(lines: Path) -> Any:
    fields = "person name city state auction seller category"
    persons, auctions = _read(lines, fields, "person", "auction")
    one, two, three = (this.state == state for state in LOCAL_STATES)
    local = auctions.filter(this.category == LOCAL_CATEGORY)
    joined = local.join(persons.filter(one | two | three), left.seller == right.person)
    return joined.select(left.auction, right.name, right.city, right.state)


def _average_price(lines: Path) -> Any:
    auctions, bids = _read(lines, "auction millis expires category price", "auction", "bid")
    joined = auctions.join(bids, left.auction == right.auction)
    valid = joined.filter((left.millis <= right.millis) & (right.millis <= left.expires))
    priced = valid.select(left.auction, left.category, right.price)
    sold = priced.groupby(this.auction, this.category).reduce(
        this.category, best=pw.reducers.max(this.price)
    )
    average = pw.reducers.sum(this.best) // pw.reducers.count()
    return sold.groupby(this.category).reduce(this.category, average=average)


def _hot_items(lines: Path) -> Any:
    windows = _counts(lines, "auction", _HOPPING).groupby(this.end_ms)
    best = windows.reduce(this.end_ms, best=pw.reducers.max(pw.make_tuple(this.bids, -this.key)))
    return best.select(this.end_ms, auction=-this.best[1], bids=this.best[0])


def _bids(lines: Path, *order: Any) -> Any:
    """Each bid has a `row`, which sorts by the order and ends with the bid's fields."""
    fields = "auction bidder price millis extra"
    [bids] = _read(lines, fields, "bid")
    return bids.with_columns(row=pw.make_tuple(*order, *(this[name] for name in fields.split())))


def _greatest(groups: Any) -> Any:
    best = groups.reduce(row=pw.reducers.max(this.row))
    fields = enumerate(["auction", "bidder", "price", "millis", "extra"], -5)
    return best.select(**{name: this.row[index] for index, name in fields})


def _new_sellers(lines: Path) -> Any:
    persons, auctions = _read(lines, "person name seller millis", "person", "auction")
    sellers = auctions.windowby(this.millis, window=_TUMBLING, instance=this.seller).reduce(
        seller=this._pw_instance, start_ms=this._pw_window_start
    )
    new = persons.select(this.person, this.name, start_ms=this.millis // SIZE * SIZE)
    joined = new.join(sellers, left.person == right.seller, left.start_ms == right.start_ms)
    return joined.select(left.person, left.name, left.start_ms)


def _top_bids(lines: Path) -> Any:
    auctions = _bids(lines, -this.price, this.millis).groupby(this.auction)
    ranked = auctions.reduce(rows=pw.reducers.sorted_tuple(this.row))
    top = pw.apply_with_type(lambda rows: tuple(row[2:] for row in rows[:TOP]), tuple, this.rows)
    return ranked.select(top=top)


_QUERIES = {
    "q3": _local_items,
    "q4": _average_price,
    "q5": _hot_items,
    "q7": lambda lines: _greatest(
        _bids(lines, this.price, -this.millis).windowby(this.millis, window=_TUMBLING)
    ),
    "q8": _new_sellers,
    "q11": lambda lines: _counts(lines, "bidder", _SESSIONS),
    "q18": lambda lines: _greatest(_bids(lines, this.millis).groupby(this.auction, this.bidder)),
    "q19": _top_bids,
    "tumbling": lambda lines: _counts(lines, "auction", _TUMBLING),
    "hopping": lambda lines: _counts(lines, "auction", _HOPPING),
    "sessions": lambda lines: _counts(lines, "auction", _SESSIONS),
}


def run(query: str, lines: Path, folder: Path) -> float:
    G.clear()
    pw.io.jsonlines.write(_QUERIES[query](lines), folder / "out/rows")
    # This keeps the input, to replay it. To keep the operators' state needs a licence key.
    persistence = pw.persistence.Config(pw.persistence.Backend.filesystem(folder / "state"))
    began = time.perf_counter()
    pw.run(monitoring_level=pw.MonitoringLevel.NONE, persistence_config=persistence)
    return time.perf_counter() - began


if __name__ == "__main__":
    pw.set_license_key(None)  # A key would turn its telemetry on.
    pw.set_monitoring_config(server_endpoint=None)
    serve(run)

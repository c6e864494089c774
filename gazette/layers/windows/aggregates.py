"""The built-in aggregates, as an application declares them. `combiners.py` does their work."""

from collections.abc import Callable, Mapping
from typing import ClassVar

from gazette.consumer.timers.layer import Settings
from gazette.errors import InvalidInput
from gazette.layers.event_settings import Field, getter
from gazette.layers.windows import combiners
from gazette.layers.windows.combiners import Combiner, Shelf


class Aggregate:
    _combiner: ClassVar[Callable[..., Combiner]]

    def __init__(self, of: Field) -> None:
        self._fields: dict[str, Field] = {"field": of}
        self._of = getter(of, f"what a {type(self).__name__} is of")

    def _kind(self) -> str:
        return type(self).__name__

    def _bind(self, shelf: Shelf) -> Combiner:
        return type(self)._combiner(self._of, repr(self), shelf)

    def __repr__(self) -> str:
        fields = (repr(f) if isinstance(f, str) else "a function" for f in self._fields.values())
        return f"{self._kind()}({', '.join(fields)})"


class Count(Aggregate):
    """How many messages there are."""

    _combiner = combiners.Counting

    def __init__(self) -> None:
        self._fields, self._of = {}, id


class Sum(Aggregate):
    """The total of a field or function, which gives numbers or timedeltas."""

    _combiner = combiners.Summing


class Mean(Aggregate):
    """The total of a field or function, divided by the count."""

    _combiner = combiners.Averaging


class Min(Aggregate):
    """The least value of a field or function."""

    _combiner = combiners.Least


class Max(Aggregate):
    """The greatest value of a field or function."""

    _combiner = combiners.Greatest


class Collect(Aggregate):
    """A list of the values of a field or function, in order of event time."""

    _combiner = combiners.Collecting


class Distinct(Aggregate):
    """Exactly how many different values a field or function gives."""

    _combiner = combiners.Distinguishing


class Top(Aggregate):
    """The `n` messages with the greatest `by`, or their `of`. A tie goes to the earlier."""

    def __init__(self, n: int, by: Field, of: Field | None = None) -> None:
        if type(n) is not int or n < 1:
            raise InvalidInput(f"Top takes how many to keep first, a whole number, not {n!r}")
        self._n = n
        self._by = getter(by, "what a Top is by")
        self._of = (lambda message: message) if of is None else getter(of, "what a Top is of")
        self._fields = {"by": by} | ({} if of is None else {"field": of})

    def _kind(self) -> str:
        return f"Top {self._n}" + ("" if "field" in self._fields else " messages")

    def _bind(self, shelf: Shelf) -> Combiner:
        return combiners.Ranking(self._of, repr(self), shelf, self._n, self._by)


Aggregates = Aggregate | Mapping[str, Aggregate]


def check_aggregates(aggregates: object, layer: object) -> None:
    named = aggregates if isinstance(aggregates, Mapping) else {"": aggregates}
    if not named or not all(
        isinstance(name, str) and isinstance(one, Aggregate) for name, one in named.items()
    ):
        raise InvalidInput(
            f"the aggregate of {layer!r} must be one such as gazette.Count() or "
            f"gazette.Sum('amount'), or a dict of them by name, not {aggregates!r}"
        )


def bind(aggregates: Aggregates, shelf: Shelf) -> Combiner:
    if isinstance(aggregates, Aggregate):
        return aggregates._bind(shelf)
    return combiners.Several({name: one._bind(shelf) for name, one in aggregates.items()}, shelf)


def settings_of(aggregates: Aggregates) -> Settings:
    if isinstance(aggregates, Aggregate):
        named, kinds = {"aggregate": aggregates}, aggregates._kind()
    else:
        named = {f"aggregate {name!r}": aggregates[name] for name in sorted(aggregates)}
        kinds = str({name: aggregates[name]._kind() for name in sorted(aggregates)})
    return {"aggregate": kinds} | {
        f"{title}'s {role}": field
        for title, one in named.items()
        for role, field in one._fields.items()
        if isinstance(field, str)
    }

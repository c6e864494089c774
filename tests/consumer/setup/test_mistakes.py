"""Code that would do nothing, or only a part, without a word."""

import asyncio
import functools
import warnings

import pytest

import gazette
from tests.layers.helpers import LEFT, RIGHT, SECOND, Event, around, join, windows
from tests.support.apps import counter
from tests.support.consumers import running


async def coroutine(*arguments):
    pass


def generator(*arguments):
    yield


async def async_generator(*arguments):
    yield


class AsyncCallable:
    async def __call__(self, *arguments):
        pass


def hidden(function, name):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    wrapper.__name__ = name
    return wrapper


class Plain(gazette.Application):
    name = "plain"
    sources = (LEFT,)

    def consume(self, txn, event):
        txn.set_timer(event.key, txn.now)

    def on_timer(self, txn, key):
        pass


def plain(**attributes):
    return type("App", (Plain,), attributes)


KINDS = [generator, async_generator]
HOOKS = ["begin", "consume", "consume_batch", "finalize", "on_timer", "on_invalid"]
LAYERS = {
    "on_close": lambda callback: windows(size=SECOND, on_close=callback),
    "on_match": lambda callback: join(on_match=callback),
    "on_expire": lambda callback: gazette.Expiry("old", after=SECOND, on_expire=callback),
}


@pytest.mark.parametrize("function", [coroutine, functools.partial(coroutine), AsyncCallable()])
def test_what_cannot_be_awaited_must_be_plain(function):
    with pytest.raises(gazette.InvalidInput, match=r"the fold of .*would never run"):
        windows(size=SECOND, fold=function)


@pytest.mark.parametrize("function", [*KINDS, functools.partial(generator)])
def test_function_whose_body_would_not_run_is_refused_at_the_start(gazette_harness, function):
    for hook in [*HOOKS, "open_store"]:
        with pytest.raises(gazette.InvalidInput, match=rf"App\.{hook} is a.*would never run"):
            gazette_harness(plain(**{hook: function}))
    for name, build in {**LAYERS, "fold": lambda fold: windows(size=SECOND, fold=fold)}.items():
        with pytest.raises(gazette.InvalidInput, match=f"the {name} of .*would never run"):
            build(function)


@pytest.mark.parametrize("lettering", [False, True])
@pytest.mark.parametrize("function", KINDS)
@pytest.mark.parametrize("hook", HOOKS)
def test_hidden_hook_fails_its_shard_at_the_first_call(gazette_harness, hook, function, lettering):
    harness = gazette_harness(plain(**{hook: hidden(function, hook), "dead_letters": lettering}))
    line = "{\n" if hook == "on_invalid" else '{"key": "a", "at": 0}\n'
    with pytest.raises(gazette.InvalidInput, match=f"{hook} returned a.*would never run"):
        harness.feed_raw(LEFT, line)


@pytest.mark.parametrize("name", LAYERS)
def test_hidden_callback_fails_its_shard_at_the_first_call(gazette_harness, name):
    layer = LAYERS[name](lambda *arguments: generator())
    application = around(layer)
    if name == "on_expire":
        application.consume = lambda self, txn, event: layer.touch(txn, event.key)
    harness = gazette_harness(application)
    harness.feed(LEFT, [Event("a", 0), Event("a", 9)])
    with pytest.raises(gazette.InvalidInput, match=f"the {name} of .* returned a generator"):
        harness.advance(SECOND) if name == "on_expire" else harness.feed(RIGHT, Event("a", 9))


@pytest.mark.parametrize("lettering", [False, True])
@pytest.mark.parametrize("hook", HOOKS)
def test_hidden_coroutine_is_awaited(gazette_harness, hook, lettering):
    ran = []

    async def note(*arguments):
        await asyncio.sleep(0)
        ran.append(hook)

    harness = gazette_harness(plain(**{hook: hidden(note, hook), "dead_letters": lettering}))
    harness.feed_raw(LEFT, "{\n" if hook == "on_invalid" else '{"key": "a", "at": 0}\n')
    assert ran == [hook]


def test_application_may_run_its_own_coroutines(gazette_harness):
    async def consume(self, txn, event):
        txn.store.state[event.key] = True
        return "ignored"

    def consume_batch(self, txn, events):
        return [asyncio.run(self.consume(txn, event)) for event in events]

    blocking = functools.wraps(consume)(lambda *arguments: asyncio.run(consume(*arguments)))
    for hooks in [{"consume": blocking}, {"consume": consume, "consume_batch": consume_batch}]:
        harness = gazette_harness(plain(**hooks))
        harness.feed(LEFT, Event("a", 0))
        assert harness.store().state == {"a": True}


KEYED = gazette.Topic("keyed", Event, partitions=4, key="key")
UNKEYED = gazette.Topic("unkeyed", Event, partitions=4)


def by_id():
    return gazette.query(key="id")(lambda self, store, id: 0)


@pytest.mark.parametrize(
    ("attributes", "warning"),
    [
        ({"finalise": lambda self, txn: None}, "ignores App.finalise; did you mean finalize"),
        ({"dead_letter": True}, "did you mean dead_letters"),
        ({"concurrency": 8, "consume": hidden(coroutine, "consume")}, "concurrency has no effect"),
        ({"standby": 2}, "did you mean standbys"),
        ({"output": [RIGHT]}, "did you mean outputs"),
        ({"sources": [KEYED], "q": by_id()}, "one shard by 'id', but keyed is keyed by 'key'"),
        ({"sources": [UNKEYED], "q": by_id()}, "one shard by 'id', but unkeyed has no key"),
        ({"sources": [KEYED], "w": windows(size=SECOND, key="id")}, "groups by 'id', but keyed"),
        ({"sources": [UNKEYED], "w": windows(size=SECOND, key=id)}, "by a function, but unkeyed"),
    ],
)
def test_likely_mistake_is_warned_of(gazette_harness, attributes, warning):
    with pytest.warns(UserWarning, match=warning):
        gazette_harness(plain(**attributes))


@pytest.mark.parametrize(
    "attributes",
    [
        {"source": LEFT, "consumer": print, "dead_letter": RIGHT, "_finalize": print},
        {"q": by_id(), "w": windows(size=SECOND, key="id")},
        {"sources": [KEYED], "q": gazette.query(key="who")(lambda self, store, who: 0)},
        {"sources": [KEYED], "w": windows(size=SECOND)},
    ],
)
def test_sound_application_is_not_warned_of(gazette_harness, attributes):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        gazette_harness(plain(**attributes))
    assert not caught


@pytest.mark.long
async def test_consumer_logs_the_warnings_as_it_starts(dev, caplog):
    class Misspelt(counter("misspelt")):
        standby = 2

    async with running(Misspelt, dev):
        assert "ignores Misspelt.standby; did you mean standbys?" in caplog.text

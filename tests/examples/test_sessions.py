import re
from datetime import timedelta
from pathlib import Path

from examples.sessions.app import Click, Session, Sessions, clicks, sessions

MINUTE = timedelta(minutes=1)


def test_clicks_become_sessions_whatever_crashes(gazette_harness):
    harness = gazette_harness(Sessions)
    at = [harness.now - (120 - minute) * MINUTE for minute in range(121)]
    pages = [("/pricing", 1), ("/", 0), ("/buy", 20), ("/docs", 119)]
    harness.feed(clicks, [Click("ann", page, at[minute]) for page, minute in pages])
    first = Session("ann", at[0], at[20], 3, "/", "/buy")
    assert harness.read(sessions) == [first]

    harness.advance(31 * MINUTE)
    second = Session("ann", at[119], at[119], 1, "/docs", "/docs")
    assert harness.read(sessions) == [first, second]
    assert harness.query(Sessions.history, user="ann") == [second, first]
    assert harness.query(Sessions.history, user="ann' OR 1=1 --") == []
    harness.check_crashes()


def test_unusable_clicks_are_set_aside(gazette_harness):
    harness = gazette_harness(Sessions)
    times = [harness.now + minutes * MINUTE for minutes in (0, 1000, -5, 0)]
    harness.feed(clicks, [Click("ann", "/", at) for at in times])
    harness.advance(31 * MINUTE)
    future, late = harness.dead_letters()
    assert "future" in future.error and "late" in late.error
    assert [session.clicks for session in harness.read(sessions)] == [2]


def test_the_readme_runs_on_a_cluster(gazette_cluster, capsys):
    readme = Path(__file__).parents[2] / "examples/sessions/README.md"
    code = re.search(r"```python\n(.*?)```", readme.read_text(), re.DOTALL)[1]
    code, replaced = re.subn(r"gazette\.Client\(.*\) as", "running as", code)
    assert replaced == 1
    exec(code, {"running": gazette_cluster.run(Sessions)})
    assert "clicks=2, landing_page='/', exit_page='/pricing'" in capsys.readouterr().out

"""A client in a forked child, as under gunicorn's --preload."""

import subprocess
import sys

from tests.support.waiting import DEADLINE

PROGRAM = """
import asyncio, http.server, os, sys, threading, gazette

broker = sys.argv[1]
topic = gazette.Topic("forked", dict, partitions=2, key="by")

def in_children(*works):
    children = []
    for work in works:
        if not (child := os.fork()):
            work()
            sys.exit()  # With all the interpreter's clearing up, as a worker does.
        children.append(child)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(works)

def publishing(by, client=None):
    def work():
        used = client or gazette.Client(broker)
        for n in range(20):
            used.publish(topic, {"by": by, "n": n})
        assert {"by": by, "n": 19} in used.read(topic)
        used.publish(gazette.Topic(f"forked-by-{by}", dict), {})
    return work

def awaiting(by):
    return lambda: asyncio.run(shared.publish(topic, [{"by": by, "n": n} for n in range(20)]))

def through_a_proxy():
    try:
        gazette.Client(f"http://127.0.0.1:{proxy.server_port}").publish(topic, {"by": "proxy"})
    except gazette.InvalidInput as error:
        print(error)

proxy = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
threading.Thread(target=proxy.serve_forever, daemon=True).start()
client, shared = gazette.Client(broker), gazette.AsyncClient(broker)
in_children(publishing("a", client))
publishing("b", client)()
in_children(
    publishing("c", client), publishing("d", client), publishing("e"),
    awaiting("f"), awaiting("g"), through_a_proxy, lambda: None,
)
publishing("h", client)()
seen = {}
for message in client.read(topic):
    seen.setdefault(message["by"], []).append(message["n"])
assert seen == dict.fromkeys("abcdefgh", list(range(20))), seen
"""


def test_children_and_their_parent_all_publish(broker):
    command = [sys.executable, "-c", PROGRAM, broker]
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
    assert done.returncode == 0, done.stderr
    assert "needs gRPC" in done.stdout and "forked from one that was using it" in done.stdout

"""Each key's records are numbered. They must come out in that order, and be counted as many."""

import contextlib
import json
import random
import signal
import threading
import time
from collections import Counter
from typing import ClassVar

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from tests.connectors.chaos.campaign import KILL, PAUSE
from tests.connectors.chaos.scenario import Scenario
from tests.support.outside.kafka import Kafka
from tests.support.waiting import wait_until

_KEYS, _PARTITIONS = 50, 3
_BURST, _BURST_SECONDS = 20, 0.1
_ABORT_SECONDS = 2
_DRAIN_SECONDS = 120
# A broker that has been killed may not come back until its session has ended.
_SETTINGS = "broker.session.timeout.ms=3000\nbroker.heartbeat.interval.ms=500\n"


class KafkaToKafka(Scenario):
    outside = "Kafka"
    applications: ClassVar = {
        name: f"{__name__}_apps:{attribute}"
        for name, attribute in (("source", "source"), ("count", "Count"), ("sink", "sink"))
    }
    pausing = ("sink",)
    bugs: ClassVar = {"cursor-apart": ("source", KILL), "sink-unfenced": ("sink", PAUSE)}

    def __init__(self, directory):
        super().__init__(directory)
        self._kafka, self._threads = None, []
        self._sent, self._seen, self._anomalies = Counter(), {}, []
        self._read = self._aborted = 0
        self._is_quiet, self._is_closed = threading.Event(), threading.Event()

    def start(self):
        self._kafka = Kafka(self.directory, _SETTINGS)
        self._kafka.start()
        for topic in ("in", "out"):
            self._kafka.create(_PARTITIONS, name=topic)
        return {"CHAOS_KAFKA": self._kafka.address}

    def begin(self, broker):
        for work in (self._write, self._write_and_abort, self._watch):
            self._threads.append(threading.Thread(target=work, daemon=True))
            self._threads[-1].start()

    def kill(self):
        self._kafka.kill()
        self._kafka.start()

    def freeze(self, seconds):
        self._kafka.process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self._kafka.process.send_signal(signal.SIGCONT)

    def progress(self):
        return self._read

    def anomalies(self):
        return self._anomalies

    def finish(self):
        """The verdict is from both topics as Kafka has them, read again from their beginnings."""
        self._is_quiet.set()
        self._threads[0].join(_DRAIN_SECONDS)
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self._seen == self._sent, timeout=_DRAIN_SECONDS)
        given = Counter(record.key().decode() for record in self._kafka.read("in"))
        assert given == self._sent, "Kafka does not have what the load has written"
        seen = {}
        anomalies = [wrong for r in self._kafka.read("out") if (wrong := _check(r, seen))]
        anomalies += [
            f"{key} has {seen.get(key, 0)} of {count} records"
            for key, count in given.items()
            if seen.get(key) != count
        ]
        return anomalies, f"{given.total():,} records checked, among {self._aborted} aborted ones"

    def close(self):
        self._is_quiet.set()
        self._is_closed.set()
        for thread in self._threads:
            thread.join(15)
        if self._kafka is not None:
            self._kafka.kill()

    def _write(self):
        producer = Producer(self._kafka.settings(enable_idempotence=True, message_timeout_ms=0))
        while not self._is_quiet.wait(_BURST_SECONDS):
            for key in (f"key-{random.randrange(_KEYS)}" for _ in range(_BURST)):
                self._sent[key] += 1
                producer.produce("in", json.dumps({"key": key, "number": self._sent[key]}), key)
            producer.poll(0)
        while producer.flush(1) and not self._is_closed.is_set():
            pass

    def _write_and_abort(self):
        while not self._is_quiet.is_set():
            producer = Producer(self._kafka.settings(transactional_id="aborting"))
            with contextlib.suppress(KafkaException):
                producer.init_transactions(10)
                while not self._is_quiet.wait(_ABORT_SECONDS):
                    producer.begin_transaction()
                    key = f"key-{random.randrange(_KEYS)}"
                    producer.produce("in", json.dumps({"key": key, "number": -1}), key)
                    producer.flush(10)
                    producer.abort_transaction(10)
                    self._aborted += 1

    def _watch(self):
        settings = {"group_id": "watch", "enable_auto_commit": False, "auto_offset_reset": "error"}
        consumer = Consumer(self._kafka.settings(**settings, reconnect_backoff_max_ms=500))
        consumer.assign([TopicPartition("out", number, 0) for number in range(_PARTITIONS)])
        while not self._is_closed.is_set():
            for record in consumer.consume(1000, 0.1):
                if not record.error():
                    self._read += 1
                    self._anomalies += filter(None, [_check(record, self._seen)])
        consumer.close()


def _check(record, seen):
    value, key = json.loads(record.value()), record.key().decode()
    number, seen[key] = seen.get(key, 0) + 1, value["number"]
    if value != {"key": key, "number": number, "count": number}:
        return f"after number {number - 1} of {key} came {value}"
    return None


SCENARIO = KafkaToKafka

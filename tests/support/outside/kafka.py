"""A real Kafka on loopback, with a second port that asks for TLS and a password."""

import secrets
import time

import pytest
import trustme
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec
from cryptography.hazmat.primitives import serialization

from bench.harness import Absent
from bench.keyed_count.kafka import Server
from examples.local.kafka import QUICK_START
from tests.support.ports import free_port
from tests.support.waiting import DEADLINE, wait_until

USER, PASSWORD = "tester", "correct-horse-battery"

_LISTENERS = "PLAINTEXT://127.0.0.1:{{port}},CONTROLLER://127.0.0.1:{{controller}},SASL_SSL://{0}"
_SETTINGS = f"""\
listeners={_LISTENERS}
advertised.listeners={_LISTENERS}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_ssl.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";
ssl.keystore.type=PEM
ssl.keystore.location={{{{folder}}}}/server.pem
log.cleaner.backoff.ms=500
log.cleaner.dedupe.buffer.size=4194304
"""


class Kafka(Server):
    def __init__(self, folder, settings=""):
        self.secured_address = f"127.0.0.1:{free_port()}"
        self.secured = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(_write_certificates(folder)),
            "sasl.mechanism": "PLAIN",
            "sasl.username": USER,
            "sasl.password": PASSWORD,
        }
        super().__init__(folder, _SETTINGS.format(self.secured_address) + settings, QUICK_START)
        self.admin = AdminClient(self.settings())

    def settings(self, **more):
        quiet = {"enable.metrics.push": False, "log_level": 0, "retry.backoff.ms": 20}
        more = {name.replace("_", "."): value for name, value in more.items()}
        return {"bootstrap.servers": self.address} | quiet | more

    def create(self, partitions=1, *, name=None, **config):
        """Returns the topic's name, once it can be written to."""
        name = name or f"topic-{secrets.token_hex(4)}"
        config = {setting.replace("_", "."): str(value) for setting, value in config.items()}
        topic = NewTopic(name, partitions, 1, config=config)
        self.admin.create_topics([topic], request_timeout=DEADLINE)[name].result()
        self.await_partitions(name, partitions)
        return name

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        self.await_partitions(topic, 0)

    def await_partitions(self, topic, count):
        wait_until(lambda: self._partitions(topic) == count, f"{count} partitions of {topic}")

    def send(self, topic, records):
        """Each record is a value, or the arguments of `Producer.produce`."""
        producer, errors = Producer(self.settings(enable_idempotence=True)), []
        producer.list_topics(topic, DEADLINE)  # Or it would look the topic up a second later.
        for record in records:
            fields = record if isinstance(record, dict) else {"value": record}
            producer.produce(topic, **fields, on_delivery=lambda error, _: errors.append(error))
        assert producer.flush(DEADLINE) == 0 and not any(errors), errors

    def read(self, topic, isolation="read_committed"):
        """Every record, once no transaction that has written to the topic is open."""
        partitions = [TopicPartition(topic, n, 0) for n in range(self._partitions(topic))]
        settings = {"group_id": "tests", "enable_auto_commit": False, "fetch_wait_max_ms": 20}
        reader = Consumer(
            self.settings(**settings, isolation_level=isolation, enable_partition_eof=True)
        )
        ends, records, deadline = self.ends(topic), [], time.monotonic() + 2 * DEADLINE
        try:
            reader.assign(partitions)
            while ends:
                assert time.monotonic() < deadline, f"a transaction in {topic} stays open"
                for record in reader.consume(1000, 0.02):
                    if not (error := record.error()):
                        records.append(record)
                    elif error.name() != "_PARTITION_EOF":
                        raise KafkaException(error)
                    elif record.offset() >= ends.get(record.partition(), 0):
                        ends.pop(record.partition(), None)
        finally:
            reader.close()
        return records

    def ends(self, topic):
        count = self._partitions(topic)
        asked = {TopicPartition(topic, n): OffsetSpec.latest() for n in range(count)}
        answers = self.admin.list_offsets(asked, request_timeout=DEADLINE)
        return {each.partition: answer.result().offset for each, answer in answers.items()}

    def _partitions(self, topic):
        found = self.admin.list_topics(timeout=DEADLINE).topics.get(topic)
        partitions = found.partitions.values() if found else ()
        return sum(partition.leader >= 0 for partition in partitions)


def _write_certificates(folder):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "server.pem").write_bytes(key + issued.cert_chain_pems[0].bytes())
    authority.cert_pem.write_to_path(folder / "authority.pem")
    return folder / "authority.pem"


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    try:
        server = Kafka(tmp_path_factory.mktemp("kafka"))
    except Absent as reason:
        pytest.skip(str(reason))
    try:
        server.start()
        yield server
    finally:
        server.kill()

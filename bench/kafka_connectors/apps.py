"""The connectors on both sides of the keyed count, with their defaults."""

import os

from bench.keyed_count.gazette_app import topic, totals
from gazette.connectors import KafkaSink, KafkaSource

_KAFKA, _TOPIC = os.environ["BENCH_KAFKA"], os.environ["BENCH_KAFKA_TOPIC"]

source = KafkaSource(f"{_TOPIC}-in", into=topic, brokers=_KAFKA, topic=_TOPIC)
sink = KafkaSink(f"{_TOPIC}-out", source=totals, brokers=_KAFKA, topic=f"{_TOPIC}-totals")

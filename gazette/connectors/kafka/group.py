"""The consumer group that shows a source's committed offsets. The source never joins it."""

import math
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicPartition

from gazette.connectors.kafka.cluster import REQUEST_SECONDS, Cluster

_CHANGED_SECONDS = 1.0
# Kafka forgets the offsets of a group without members, a week after they were last written.
_UNCHANGED_SECONDS = 30.0


class Group:
    def __init__(self, cluster: Cluster, name: str, topic: str) -> None:
        self._cluster = cluster
        self._name = name
        self._topic = topic
        self._sent: Mapping[int, int] = {}
        self._sent_at = -math.inf
        self._asked: Future[Any] | None = None
        self.offsets: Mapping[int, int] = {}
        """What `mirror` is to show."""
        self.complaint = ""

    def mirror(self) -> None:
        """Does not wait, and a refusal stops no records."""
        if self._asked is not None:
            if not self._asked.done():
                return
            self._hear(self._asked)
            self._asked = None
        pause = _UNCHANGED_SECONDS if self.offsets == self._sent else _CHANGED_SECONDS
        if self.offsets and time.monotonic() - self._sent_at >= pause:
            self._sent, self._sent_at = self.offsets, time.monotonic()
            offsets = [TopicPartition(self._topic, *each) for each in self.offsets.items()]
            self._asked = self._cluster.admin.alter_consumer_group_offsets(
                [ConsumerGroupTopicPartitions(self._name, offsets)], request_timeout=REQUEST_SECONDS
            )[self._name]

    def read(self, partitions: Iterable[int]) -> dict[int, int]:
        """Of those partitions for which it has an offset."""
        wanted = [TopicPartition(self._topic, number) for number in partitions]
        with self._cluster.trying_to(f"read the offsets of group {self._name!r}"):
            asked = self._cluster.admin.list_consumer_group_offsets(
                [ConsumerGroupTopicPartitions(self._name, wanted)],
                require_stable=True,
                request_timeout=REQUEST_SECONDS,
            )
            found = _checked(self._cluster.answer(asked[self._name]))
        return {each.partition: each.offset for each in found if each.offset >= 0}

    def _hear(self, asked: Future[Any]) -> None:
        try:
            _checked(asked.result())
            self.complaint = ""
        except KafkaException as raised:
            error = raised.args[0]
            cause = "it has members" if error.name() == "UNKNOWN_MEMBER_ID" else error.str()
            self.complaint = f"cannot show its offsets in group {self._name!r}: {cause}"
            self._sent = {}


def _checked(answer: Any) -> list[TopicPartition]:
    for each in answer.topic_partitions:
        if each.error:
            raise KafkaException(each.error)
    return list(answer.topic_partitions)

from tests.support.outside.kafka import kafka

__all__ = ["kafka"]

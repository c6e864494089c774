from tests.support.outside.spark import spark

__all__ = ["spark"]

from tests.support.clouds import azurite, gcs_emulator
from tests.support.hdfs import hdfs
from tests.support.s3 import s3_server

__all__ = ["azurite", "gcs_emulator", "hdfs", "s3_server"]

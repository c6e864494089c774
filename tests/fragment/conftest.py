from tests.support.outside.clouds import azurite, gcs_emulator
from tests.support.outside.hdfs import hdfs
from tests.support.outside.s3 import s3_server

__all__ = ["azurite", "gcs_emulator", "hdfs", "s3_server"]

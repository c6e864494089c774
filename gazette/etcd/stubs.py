"""etcd's messages and gRPC stubs, from the `etcd3` package.

Its generated modules predate protobuf 4 and no longer import. Each embeds its descriptor, so we
build equal modules from those, in a private pool, before the package looks for them.
"""

import ast
import importlib
import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from google.protobuf import descriptor_pool, message_factory


def _rebuild_generated_modules() -> None:
    package = importlib.util.find_spec("etcd3")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("etcd3 0.12 is not installed", name="etcd3")
    pool = descriptor_pool.DescriptorPool()
    for name in ("kv_pb2", "auth_pb2", "rpc_pb2"):
        source = (Path(package.origin).parent / "etcdrpc" / f"{name}.py").read_text("utf-8")
        literal = re.findall(r"serialized_pb=_b\((.*)\)$", source, re.MULTILINE)[0]
        file = pool.AddSerializedFile(ast.literal_eval(literal).encode("latin-1"))
        module = ModuleType(f"etcd3.etcdrpc.{name}")
        for message in file.message_types_by_name.values():
            setattr(module, message.name, message_factory.GetMessageClass(message))
        sys.modules.setdefault(module.__name__, module)


_rebuild_generated_modules()
rpc: Any = importlib.import_module("etcd3.etcdrpc")
mvcc: Any = sys.modules["etcd3.etcdrpc.kv_pb2"]

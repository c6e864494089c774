"""Regenerates the protocol code from the .proto files: `make protos`."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# The generator makes its output refuse any library older than itself, though the code needs no
# such thing. The bounds in pyproject.toml decide instead, and `make oldest` tests them.
_VERSION_CHECKS = re.compile(
    r"^from google\.protobuf import runtime_version .*\n"
    r"|^_runtime_version\.Validate\w+\(\n(?: .*\n)+\)\n"
    r"|^import warnings\n"
    r"|^GRPC_GENERATED_VERSION = (?:.*\n)+?    \)\n",
    re.MULTILINE,
)


def generate(output: Path) -> None:
    protos = sorted(path.relative_to(ROOT) for path in ROOT.glob("gazette/protocol/*.proto"))
    services = [path for path in protos if "\nservice " in (ROOT / path).read_text()]
    _protoc(f"--python_out={output}", f"--mypy_out=quiet:{output}", *protos)
    _protoc(f"--grpc_python_out={output}", f"--mypy_grpc_out=quiet:{output}", *services)
    for module in output.glob("gazette/protocol/*_pb2*.py"):
        module.write_text(_VERSION_CHECKS.sub("", module.read_text()))


def _protoc(*arguments: str | Path) -> None:
    programs = Path(sys.executable).parent
    plugins = [f"--plugin={programs}/protoc-gen-{name}" for name in ("mypy", "mypy_grpc")]
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *plugins, *arguments]
    subprocess.run(command, cwd=ROOT, check=True)


if __name__ == "__main__":
    generate(ROOT)

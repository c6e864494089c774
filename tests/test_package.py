"""What an installed copy holds, and what importing it costs."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_the_build_keeps_every_file_of_the_package(tmp_path):
    source, built = tmp_path / "source", tmp_path / "built"
    litter = shutil.ignore_patterns("__pycache__", ".*")
    shutil.copytree(ROOT / "gazette", source / "gazette", ignore=litter)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    # This step chooses a wheel's files. Unlike `pip wheel`, it needs no package index.
    build = ["-c", "import setuptools; setuptools.setup()", "-q", "build_py", "-d", built]
    subprocess.run([sys.executable, *build], cwd=source, check=True)

    packed = files_in(built / "gazette")
    assert packed == files_in(source / "gazette")
    assert {"py.typed", "status/page.html", "status/page.js", "status/page.css"} <= packed
    assert {"protocol/broker_pb2.py", "protocol/broker_pb2.pyi"} <= packed


def test_importing_the_package_loads_no_library():
    script = "import sys; old = set(sys.modules); import gazette; print(*set(sys.modules) - old)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"gazette"}

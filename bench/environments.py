"""Installs a peer under .tools on first use."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from bench import harness

# For the peers' programs, which decode events as ours do.
_ALWAYS = "msgspec==0.23.0"


def python(*requirements: str) -> Path:
    """Each peer has an environment, named after its first requirement, as their needs conflict."""

    def install(folder: Path) -> None:
        must(sys.executable, "-m", "venv", folder)
        must(folder / "bin/python", "-m", "pip", "install", *requirements, _ALWAYS)

    return installed(requirements[0].replace("==", "-"), install) / "bin/python"


def installed(name: str, install: Callable[[Path], None]) -> Path:
    folder = harness.ROOT / ".tools" / name
    if not (finished := folder / "installed").exists():
        print(f"Installing {name} into {folder}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        install(folder)
        finished.touch()
    return folder


def must(*command: str | Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        print(*done.stdout.splitlines()[-15:], sep="\n", file=sys.stderr)
        raise harness.Absent(f"could not be installed: {Path(command[0]).name} failed")

"""Java programs from Maven's central repository, fetched into .tools on first use."""

import fcntl
import shutil
import subprocess
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2] / ".tools"

_PROJECT = """<project><modelVersion>4.0.0</modelVersion>
<groupId>gazette</groupId><artifactId>jars</artifactId><version>1</version>
<dependencies>{}</dependencies></project>"""
_DEPENDENCY = """<dependency>
<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"""


def can_run_jars() -> bool:
    return bool(shutil.which("java") and shutil.which("mvn"))


def class_path(name: str, *artifacts: str) -> str:
    """Of the artifacts, each as group:artifact:version, and all that they depend on."""
    folder = TOOLS / name
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (finished := folder / "installed").exists():
            listed = "".join(_DEPENDENCY.format(*each.split(":")) for each in artifacts)
            (folder / "pom.xml").write_text(_PROJECT.format(listed))
            command = ["mvn", "--batch-mode", "--quiet", f"-DoutputDirectory={folder}"]
            subprocess.run([*command, "dependency:copy-dependencies"], cwd=folder, check=True)
            finished.touch()
    return f"{folder}/*"

"""Runs the Spark tests on each Spark that Gazette supports: `make sparks`.

An older pyspark is installed under .tools, and goes before the environment's on PYTHONPATH.
The Spark "none" stands for an install without pyspark.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

RELEASES = {"4.0": "4.0.5", "4.1": "4.1.4", "newest": None, "none": None}
# These need large jars, and so a JVM of their own.
_WITH_JARS = "tests/spark/jars"
_WITHOUT_SPARK = "tests/deploy/test_without_spark.py"


def install(release: str) -> Path:
    folder = ROOT / ".tools" / f"pyspark-{release}"
    if not (finished := folder / "installed").exists():
        print(f"Installing pyspark {release} into {folder}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "--target", folder, f"pyspark=={release}"], check=True)
        finished.touch()
    return folder


def passes(spark: str, selection: list[str]) -> bool:
    environment = os.environ | {"GAZETTE_SPARKS": "1"}
    if release := RELEASES[spark]:
        folders = [str(install(release)), os.environ.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    runs = [["tests/spark", f"--ignore={_WITH_JARS}"], [_WITH_JARS]]
    if selection or spark == "none":
        runs = [selection or [_WITHOUT_SPARK]]
    print(f"Spark {release or spark}", flush=True)
    pytest = [sys.executable, "-m", "pytest"]
    statuses = [subprocess.call([*pytest, *run], cwd=ROOT, env=environment) for run in runs]
    return not any(statuses)


def main() -> int:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, epilog="pytest's arguments follow --")
    parser.add_argument("sparks", nargs="*", help=f"any of {', '.join(RELEASES)}; by default all")
    sparks = parser.parse_args(sys.argv[1:split]).sparks or list(RELEASES)
    if unknown := set(sparks) - set(RELEASES):
        parser.error(f"{min(unknown)} is none of {', '.join(RELEASES)}")
    failed = [spark for spark in sparks if not passes(spark, sys.argv[split + 1 :])]
    print(f"Failed on Spark {', '.join(failed)}" if failed else "Passed on each Spark")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())

"""Prints what Gazette requires, but for pyspark: without_spark.py [EXTRA]... > requirements.txt

pip cannot leave one dependency out. So install these, and then Gazette with --no-deps.
"""

import argparse
import tomllib
from pathlib import Path


def main() -> None:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    del extras["dev"]  # It requires Gazette itself, and so pyspark.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras", nargs="*", help=f"any of {', '.join(extras)}")
    requirements = [each for each in project["dependencies"] if not each.startswith("pyspark")]
    for name in parser.parse_args().extras:
        if name not in extras:
            parser.error(f"there is no extra {name!r}, only {', '.join(extras)}")
        requirements += extras[name]
    print(*requirements, sep="\n")


if __name__ == "__main__":
    main()

"""The last words of `make test`. Skipped tests are easy to miss, so it says what they leave out."""

import os

from tests.support.vectors import SHARED

_REMEDY = """\
To run those tests, set GO_GAZETTE_BIN to a folder with Go's gazette and gazctl, and put etcd 3.5
or later on PATH. See "Running the tests" in docs/go-gazette.md."""


def main():
    if os.environ.get("GO_GAZETTE_BIN"):
        return
    if (SHARED / "vectors").is_dir():
        print("\nOnly Go Gazette's recorded outputs were checked. Its programs were not run.")
    else:
        print("\nNothing was checked against Go Gazette: the tests that need it were skipped.")
    print(_REMEDY)


if __name__ == "__main__":
    main()

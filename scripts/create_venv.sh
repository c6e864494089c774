#!/bin/sh
# Creates .venv unless it is there. In shell, because a Python that is too old must be told so.
set -eu

is_recent() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' >/dev/null 2>&1
}

find_python() {
    for candidate in "$@"; do
        if is_recent "$candidate"; then
            python=$candidate
            return
        fi
    done
    found=$("$1" --version 2>&1) || found="not found"
    echo "Python 3.11 or later is needed, but $1 is $found." \
        "Install one, or name it: make PYTHON=/path/to/python3" >&2
    exit 1
}

# An interrupted creation leaves a Python without pip.
if is_recent .venv/bin/python && [ -e .venv/bin/pip ]; then
    exit 0
fi

if [ -n "${PYTHON:-}" ]; then
    find_python "$PYTHON"
else
    find_python python3 python3.14 python3.13 python3.12 python3.11 python
fi
"$python" -m venv --clear .venv

"""python -m tests.chaos.checker HISTORY"""

import sys

from . import check_file

if len(sys.argv) != 2:
    sys.exit(f"usage: {__doc__}")
verdict = check_file(sys.argv[1])
for rule, text in verdict.anomalies:
    print(f"{rule}: {text}")
print(f"{verdict.operations} operations checked, {len(verdict.anomalies)} anomalies")
sys.exit(bool(verdict.anomalies))

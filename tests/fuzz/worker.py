"""Fuzzes one target under atheris. Takes its module and name, then libFuzzer's arguments."""

import importlib
import logging
import resource
import sys

import atheris

# A file with a huge hole must fail to be read here, rather than take the machine's memory.
resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))

# Not the whole catalog: instrumenting takes seconds.
with atheris.instrument_imports(include=["gazette"]):
    module, name = importlib.import_module(sys.argv.pop(1)), sys.argv.pop(1)

logging.disable()
(check,) = (target.check for target in module.TARGETS if target.name == name)
atheris.Setup(sys.argv, atheris.instrument_func(lambda data: check(data) and None))
atheris.Fuzz()

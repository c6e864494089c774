"""Every target, by name."""

from tests.fuzz import (
    columns,
    connectors,
    door,
    fragments,
    framings,
    kafka,
    logs,
    postgres,
    specs,
    stores,
    texts,
)

MODULES = (
    framings,
    columns,
    texts,
    specs,
    logs,
    fragments,
    stores,
    door,
    postgres,
    connectors,
    kafka,
)
TARGETS = {target.name: target for module in MODULES for target in module.TARGETS}

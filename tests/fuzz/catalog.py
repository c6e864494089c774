"""Every target, by name."""

from tests.fuzz import (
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

MODULES = (framings, texts, specs, logs, fragments, stores, door, postgres, connectors, kafka)
TARGETS = {target.name: target for module in MODULES for target in module.TARGETS}

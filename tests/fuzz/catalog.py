"""Every target, by name."""

from tests.fuzz import connectors, door, fragments, framings, logs, postgres, specs, stores, texts

MODULES = (framings, texts, specs, logs, fragments, stores, door, postgres, connectors)
TARGETS = {target.name: target for module in MODULES for target in module.TARGETS}

"""Shows an application's `info` logs, without those of Gazette and of other libraries."""

import logging
import sysconfig
from collections.abc import Iterable
from pathlib import Path

_LIBRARY_FOLDERS = ("site-packages", "dist-packages")


def show_own_info(references: Iterable[str]) -> None:
    """A record is the application's by the file that logged it, whatever its logger's name."""
    packages = {reference.partition(":")[0].partition(".")[0] for reference in references}
    others = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))

    def is_shown(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING or _has_own_level(logging.getLogger(record.name)):
            return True
        file = Path(record.pathname)
        is_installed = any(folder in file.parts for folder in _LIBRARY_FOLDERS)
        is_library = is_installed or any(map(file.is_relative_to, others))
        return not is_library or record.name.partition(".")[0] in packages

    logging.root.setLevel(logging.INFO)
    for handler in logging.root.handlers:
        handler.addFilter(is_shown)


def _has_own_level(logger: logging.Logger) -> bool:
    return logger.parent is not None and (bool(logger.level) or _has_own_level(logger.parent))

"""The manual's pages, and their code blocks."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [
    page
    for pattern in ("README.md", "CONTRIBUTING.md", "docs/**/*.md", "examples/*/*.md")
    for page in sorted(ROOT.glob(pattern))
]

_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    code: str
    heading: str
    file_name: str | None  # From a "Save this as" in the paragraph before it.


def read(page):
    return (ROOT / page).read_text()


def prose(page):
    return _FENCED.sub("", read(page))


def blocks(page, language=None):
    text, found = read(page), []
    for fence in _FENCED.finditer(text):
        before = _FENCED.sub("```", text[: fence.start()]).rstrip()
        heading = re.findall(r"^#+ (.*)", before, re.MULTILINE)[-1]
        saved = re.search(r"[Ss]ave this as\s+`(.+?)`", before.rpartition("\n\n")[2])
        found.append(Block(fence[1], fence[2], heading, saved and saved[1]))
    return [block for block in found if language in (None, block.language)]

"""The command behind `make demo`."""

import argparse
import asyncio
import os
from pathlib import Path
from typing import NoReturn

from examples.local.workspace import Workspace
from examples.word_count.demo.texts import stage_texts
from gazette.errors import InvalidInput

LONGEST_NGRAM = 100


def main() -> NoReturn:
    parser = argparse.ArgumentParser(
        prog="python -m examples.word_count.demo",
        description="Count words exactly once, through a fail-over.",
    )
    parser.add_argument("--text", help="a UTF-8 file, or a folder of them (default: Python's help)")
    parser.add_argument("--ngram", default="1", help="count runs of this many words (default: 1)")
    parser.add_argument("--prefix", default="", help="also query the words that start with this")
    arguments = parser.parse_args()

    workspace = Workspace("word-count")
    try:
        ngram = parse_ngram(arguments.ngram)
        source = None if arguments.text is None else parse_path(arguments.text)
        texts = workspace.folder / "texts"
        files = stage_texts(source, texts)
        title = source or "Python's reference text"
        workspace.say(f"Counting {title}" + (f" ({files} files)." if files > 1 else "."))
        workspace.divert_output()
        asyncio.run(run(workspace, texts, ngram, arguments.prefix.lower()))
    except Exception as error:
        workspace.fail(error)


def parse_ngram(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= LONGEST_NGRAM:
        raise InvalidInput(f"the n-gram size must be from 1 to {LONGEST_NGRAM}, not {text!r}")
    return int(text)


def parse_path(text: str) -> Path:
    # Not every shell expands the ~ in TEXT=~/books.
    return Path(text if os.path.lexists(text) else os.path.expanduser(text))


async def run(workspace: Workspace, texts: Path, ngram: int, prefix: str) -> NoReturn:
    # Imported late, so that bad input is refused at once.
    import aiohttp

    from examples.word_count.demo.cluster import Cluster
    from examples.word_count.demo.story import Story

    try:
        async with aiohttp.ClientSession() as http, asyncio.TaskGroup() as tasks:
            cluster = Cluster(workspace, http)
            tasks.create_task(cluster.watch())
            workspace.exit(await Story(workspace, cluster, ngram, prefix).tell(texts))
    except Exception as error:
        workspace.fail(error)  # From here, as asyncio.run would first wait for Spark's thread.


if __name__ == "__main__":
    main()

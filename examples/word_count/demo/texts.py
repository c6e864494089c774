"""Checks the user's files, and copies them to names that Spark takes literally.

Spark reads a path as a glob, skips names that begin with _ or ., and unpacks by suffix.
"""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gazette.errors import InvalidInput

BLOCK_BYTES = 1 << 20


def stage_texts(source: Path | None, folder: Path) -> int:
    """Fill a new folder from a file, a folder or Python's reference; return how many files."""
    folder.mkdir()
    if source is None:
        (folder / "0.txt").write_text(python_reference(), encoding="utf-8")
        return 1
    try:
        # The source may be the temporary folder itself, so list it before copying into it.
        files = list(files_under(source)) if source.is_dir() else [source]
        for number, file in enumerate(files):
            with file.open("rb") as original, (folder / f"{number}.txt").open("wb") as copy:
                copy.writelines(utf8_blocks(original, file))
    except OSError as error:
        raise InvalidInput(f"cannot read {error.filename or source}: {error.strerror}") from None
    if not files:
        raise InvalidInput(f"the folder {source} holds no files")
    return len(files)


def python_reference() -> str:
    from pydoc_data.topics import topics

    return "\n".join(topics.values())


def files_under(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    if folder.resolve() in ancestors:  # A link back up adds no files.
        return
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            yield from files_under(path, (*ancestors, folder.resolve()))
        elif path.is_file():
            yield path
        else:
            raise InvalidInput(f"cannot read {path}: it is a broken link or not a regular file")


def utf8_blocks(file: BinaryIO, name: Path) -> Iterator[bytes]:
    """The file's bytes. Left to Spark, a bad one would silently split a word in two."""
    offset, line, rest = 0, 1, b""
    while (more := file.read(BLOCK_BYTES)) or rest:
        block = rest + more
        try:
            _, length = codecs.utf_8_decode(block, "strict", not more)
            bad = block.find(0)  # Valid, but the mark of UTF-16 and of binary files.
        except UnicodeDecodeError as error:
            bad = error.start
        if bad >= 0:
            line += block.count(b"\n", 0, bad)
            raise InvalidInput(
                f"{name} is not UTF-8 text: line {line} has the byte 0x{block[bad]:02x} "
                f"(at offset {offset + bad}). Convert the file, for example with iconv."
            )
        yield block[:length]
        offset, line, rest = offset + length, line + block.count(b"\n"), block[length:]

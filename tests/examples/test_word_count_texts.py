import os

import pytest

from examples.word_count.demo import texts
from gazette.errors import InvalidInput


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(texts, "BLOCK_BYTES", 3)


def staged(source, tmp_path):
    texts.stage_texts(source, tmp_path / "staged")
    return sorted(file.read_text() for file in (tmp_path / "staged").iterdir())


def test_letters_that_straddle_blocks_are_copied_whole(tmp_path):
    (tmp_path / "text").write_text("aé日😀\n" * 5)

    assert staged(tmp_path / "text", tmp_path) == ["aé日😀\n" * 5]


@pytest.mark.parametrize(
    ("content", "place"),
    [
        ("one\ntwo\ncafé\n".encode("latin-1"), "line 3 has the byte 0xe9 (at offset 11)"),
        ("one\n日".encode()[:-1], "line 2 has the byte 0xe6 (at offset 4)"),
        ("one".encode("utf-16"), "line 1 has the byte 0xff (at offset 0)"),
        ("one".encode("utf-16-le"), "line 1 has the byte 0x00 (at offset 1)"),
    ],
)
def test_a_file_in_another_encoding_is_named_with_the_place(tmp_path, content, place):
    (tmp_path / "text").write_bytes(content)

    with pytest.raises(InvalidInput) as raised:
        staged(tmp_path / "text", tmp_path)

    assert f"{tmp_path / 'text'} is not UTF-8 text: {place}" in str(raised.value)


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    for name in ("in", "elsewhere"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "text").write_text(name)
    (tmp_path / "in" / "link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "back").symlink_to(tmp_path / "in")

    assert staged(tmp_path / "in", tmp_path) == ["elsewhere", "in"]


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda path: None, "holds no files"),
        (lambda path: path.symlink_to("nowhere"), "odd: it is a broken link"),
        (os.mkfifo, "odd: it is a broken link or not a regular file"),
    ],
)
def test_a_folder_that_cannot_be_read_in_full_is_refused(tmp_path, prepare, message):
    (tmp_path / "in").mkdir()
    prepare(tmp_path / "in" / "odd")

    with pytest.raises(InvalidInput, match=message):
        staged(tmp_path / "in", tmp_path)


def test_the_default_text_is_pythons_reference(tmp_path):
    (text,) = staged(None, tmp_path)

    assert 'The "assert" statement' in text

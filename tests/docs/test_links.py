import re

import pytest

from tests.docs.pages import PAGES, ROOT, prose

ARCHITECTURE = "docs/contributing/architecture.md"


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert not [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert set(ROOT.glob("docs/**/*.md")) - {path for path, _ in links(index)} == {index}


def files_named_in(page):
    return set(re.findall(r"`([\w/]+(?:\.py|/))`", prose(page)))


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", ARCHITECTURE])
def test_a_guide_to_the_code_names_only_real_files(page):
    named = files_named_in(page)
    assert not [n for n in named if not ((ROOT / "gazette" / n).exists() or (ROOT / n).exists())]


def test_the_architecture_page_names_every_package():
    packages = {f"{init.parent.name}/" for init in ROOT.glob("gazette/*/__init__.py")}
    assert packages <= files_named_in(ARCHITECTURE)

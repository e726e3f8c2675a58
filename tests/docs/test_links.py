"""Links between pages lead to files and headings that exist, and so do the paths that pages quote."""

import re
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import MANUAL, ROOT, name_of, tokens

PAGES = [*MANUAL, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("benchmarks/*.md")), *sorted(ROOT.glob("docs/*/*.md"))]


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def anchors(page):
    """GitHub lowers a heading's case, drops its punctuation and joins its words with hyphens."""
    headings = [text.content for opening, text in pairwise(tokens(page)) if opening.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(address, page):
    url = urlsplit(address)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    return target.exists() and (not url.fragment or unquote(url.fragment) in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    addresses = [token.attrs.get("href", token.attrs.get("src")) for token in inline(page)]
    assert [address for address in addresses if address and not resolves(address, page)] == []


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_quoted_source_files_exist(page):
    code = " ".join(token.content for token in inline(page) if token.type == "code_inline")
    paths = re.findall(r"(?<![\w/])(?:bricks|examples|tests|benchmarks)/[\w/]+\.(?:py|c|h)\b", code)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_a_missing_page_or_heading_is_noticed():
    page = ROOT / "docs" / "tutorial.md"
    assert resolves("#the-model", page) and resolves("bricks.md#the-bricks-in-bricksnn", page)
    assert not resolves("#the-modal", page) and not resolves("nowhere.md", page)

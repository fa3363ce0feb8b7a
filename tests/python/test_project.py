"""The version, the links of the docs, and their generated parts."""

import re
import runpy
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

import ridgeline

ROOT = Path(__file__).parents[2]
FOLDERS = ("benchmarks", "docs", "examples", "skills", "tests")
PAGES = sorted([*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in (ROOT / folder).rglob("*.md"))])


def test_the_command_and_the_package_tell_one_version():
    told = subprocess.run([sys.executable, "-m", "ridgeline", "--version"], capture_output=True, text=True, check=True)
    assert told.stdout == f"ridgeline {ridgeline.__version__}\n"


def test_the_tables_and_charts_are_those_of_the_results():
    published = runpy.run_path(ROOT / "benchmarks/publish.py")["published"]()
    assert [path.name for path, text in published.items() if path.read_text() != text] == [], (
        "Run benchmarks/publish.py."
    )
    asked = {name for text in published.values() for name in re.findall(r"<!-- (?:results|means): (\w+) -->", text)}
    assert asked == {path.stem for path in (ROOT / "benchmarks/results").glob("*.json")}


def test_the_reference_is_current():
    page = (ROOT / "docs/api.md").read_text()
    assert page == runpy.run_path(ROOT / "scripts/api_reference.py")["page"](), "Run scripts/api_reference.py."
    assert all(f"### `{name}`" in page for name in ridgeline.__all__)


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens, anchors = tokens_of(page), []
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            anchors.append(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-"))
    return {f"{each}-{count}" if (count := anchors[:at].count(each)) else each for at, each in enumerate(anchors)}


def broken_links(page):
    """Links to other sites are not followed."""
    parts = (part for token in tokens_of(page) for part in token.children or ())
    for link in filter(None, (part.attrs.get("href") or part.attrs.get("src") for part in parts)):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if url.scheme:
            continue
        if not target.exists() or (url.fragment and target.suffix == ".md" and url.fragment not in anchors_of(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    assert not list(broken_links(page))


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The `cache`, whole\n\n[1](#the-cache-whole) [2](a.md#gone) ![3](gone.svg) `[4](code.md)`")
    assert list(broken_links(page)) == ["a.md#gone", "gone.svg"]

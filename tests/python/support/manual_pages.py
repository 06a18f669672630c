"""The manual's pages: their examples, links and anchors.

A block of `python`, `sh` (a command a line) or `c` (a program) is an example, as is a
`run: tensortach` step in `yaml`. A marker may follow the language:

    skip="why"   it cannot run in a test
    file=NAME    it is the content of that file, for later examples
    status=N     its last line exits with N
"""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    line: int
    skip: str = ""
    file: str = ""
    status: str = "0"


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    for token in _tokens(page):
        if token.type == "fence":
            language, *markers = shlex.split(token.info) or [""]
            markers = dict(marker.split("=", 1) for marker in markers)
            yield Block(language, token.content, token.map[0] + 1, **markers)


def examples(page):
    found = []
    for block in blocks(page):
        if block.language == "yaml":
            steps = re.findall(r"run: (tensortach [^>\n]*)", block.code)
            found += [Block("sh", step, block.line) for step in steps]
        elif block.language != "text" and not block.skip:
            found.append(block)
    return found


def links(page):
    """Those within the repository."""
    inline = (child for token in _tokens(page) for child in token.children or ())
    targets = (child.attrGet("href") or child.attrGet("src") for child in inline)
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    """As GitHub makes them."""
    tokens, found = _tokens(page), set()
    for opening, title in pairwise(tokens):
        if opening.type == "heading_open":
            words = "".join(child.content for child in title.children).lower()
            slug = re.sub(r"[^\w\- ]", "", words).replace(" ", "-")
            choices = (slug, *(f"{slug}-{count}" for count in range(1, len(found) + 1)))
            found.add(next(choice for choice in choices if choice not in found))
    return found

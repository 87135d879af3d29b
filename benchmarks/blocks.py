"""The generated parts of the docs: what stands between `<!-- benchmarks: NAME -->` and `<!-- /benchmarks -->`."""

import fcntl
import os
import re
from pathlib import Path

from pushforward.tables.atomic import replacing

# A block may hold no other marker, so that one left open cannot swallow the prose up to the next.
_BLOCK = re.compile(
    r"^<!-- benchmarks: (?P<name>\S+) -->\n(?P<text>(?:(?!<!-- /?benchmarks).)*)^<!-- /benchmarks -->$",
    re.MULTILINE | re.DOTALL,
)


def marked(docs: Path) -> list[tuple[str, Path]]:
    """The name and page of every block."""
    pages = sorted(docs.rglob("*.md"))
    return [(block["name"], page) for page in pages for block in _BLOCK.finditer(page.read_text("utf-8"))]


def page_of(name: str, docs: Path) -> Path:
    pages = [page for each, page in marked(docs) if each == name]
    if len(pages) != 1:
        raise LookupError(
            f"{docs} has {len(pages)} blocks from '<!-- benchmarks: {name} -->' to '<!-- /benchmarks -->'. "
            "It needs one, with each marker on a line of its own."
        )
    return pages[0]


def write_block(name: str, text: str, docs: Path) -> Path:
    """Replace one block in the page as it is now, and return the page. Writers take turns."""
    # The lock is on the folder, since a page is a new file after every write.
    lock = os.open(docs, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        page = page_of(name, docs)
        old = page.read_text("utf-8")
        start, end = next(block.span("text") for block in _BLOCK.finditer(old) if block["name"] == name)
        with replacing(page) as file:
            file.write(f"{old[:start]}\n{text.strip()}\n\n{old[end:]}".encode())
    finally:
        os.close(lock)
    return page

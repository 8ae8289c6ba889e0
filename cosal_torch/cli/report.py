"""`report.html`: static pages for checking results by eye, the doubtful images first."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from itertools import groupby, islice
from pathlib import Path
from urllib.parse import quote

from cosal_torch.cli.layout import Entry, Group
from cosal_torch.io.files import written_atomically

NAME = "report.html"
OPENING = "<!doctype html>\n<title>cosal report</title>"
IMAGES_PER_PAGE = 2000

_Card = tuple[Entry, dict[str, str]]
_HEAD = """
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<style>
  :root { color-scheme: light dark; font: 14px system-ui, sans-serif }
  body { margin: 24px }
  h2, figcaption { overflow-wrap: anywhere }
  section { display: grid; grid-template-columns: repeat(auto-fill, 240px); gap: 16px }
  figure { margin: 0; padding-top: 6px; border-top: 4px solid #8884 }
  .doubtful { border-color: #e8590c }
  img { display: block; width: 240px; height: 180px; object-fit: contain; background: #8882 }
  figcaption { margin-top: 4px }
  small { display: block; opacity: .75 }
</style>
<h1>cosal report</h1>
<p>Failures and the lowest presence come first. Orange marks an image that failed or may lack the common object.</p>
"""


def _confidence(card: _Card) -> float:
    row = card[1]
    return float(row.get("presence", 1)) if row["status"] == "ok" else -1


def _figure(card: _Card, linked_kind: str) -> str:
    entry, row = card
    picture, note = "", row["status"]
    if note == "ok":
        address = quote(os.fsencode(entry.output))
        picture = f'<a href="{linked_kind}/{address}"><img loading="lazy" src="thumbnails/{address}" alt="result"></a>'
        note = f"presence {row['presence']}" if "presence" in row else ""
    mark = ' class="doubtful"' if _confidence(card) < 0.5 else ""
    return (
        f"<figure{mark}>{picture}<figcaption>{escape(entry.name)}<small>{escape(note)}</small></figcaption></figure>\n"
    )


def _page_name(page: int) -> str:
    return NAME if page == 1 else f"report-{page}.html"


def write_report(
    folder: Path, groups: Sequence[Group], rows: Callable[[Group], Iterable[dict[str, str]]], linked_kind: str
) -> None:
    def cards(group: Group) -> list[_Card]:
        return sorted(zip(group.entries, rows(group)), key=_confidence)

    # Rows are read twice, so that only one group's are in memory at a time.
    ordered = sorted(groups, key=lambda group: _confidence(cards(group)[0]))
    stream: Iterator[tuple[str, _Card]] = ((group.name, card) for group in ordered for card in cards(group))
    pages = math.ceil(sum(len(group.entries) for group in groups) / IMAGES_PER_PAGE)
    for page in range(1, pages + 1):
        neighbours = [(page - 1, "previous"), (page + 1, "next")]
        links = " ".join(
            f'<a href="{_page_name(other)}">{word}</a>' for other, word in neighbours if 0 < other <= pages
        )
        navigation = f"<nav>Page {page} of {pages} {links}</nav>\n" * (pages > 1)
        with written_atomically(folder / _page_name(page), "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(OPENING + _HEAD + navigation)
            for name, members in groupby(islice(stream, IMAGES_PER_PAGE), key=lambda pair: pair[0]):
                figures = "".join(_figure(card, linked_kind) for _, card in members)
                file.write(f"<h2>{escape(name)}</h2>\n<section>\n{figures}</section>\n")
            file.write(navigation)

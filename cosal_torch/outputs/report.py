"""`report.html`: static pages for checking results by eye."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from itertools import groupby, islice
from typing import NamedTuple
from urllib.parse import quote

from cosal_torch.outputs.folder import THUMBNAILS
from cosal_torch.outputs.index import Index, Row
from cosal_torch.outputs.ledger import TextWriter
from cosal_torch.outputs.names import Entry

NAME = "report.html"
OPENING = "<!doctype html>\n<title>cosal report</title>"
IMAGES_PER_PAGE = 2000

_REVIEW = (
    "Failures come first, then the masks of least confidence. Orange marks an image that failed, may lack the common "
    "object, or probably has a poor mask."
)
_DISCOVERIES = "Each thing that recurs, best first, with the images that hold it."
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
"""


class _Card(NamedTuple):
    section: str
    entry: Entry
    note: str
    is_doubtful: bool = False
    shown: str = ""
    """The kind of picture to show, if any."""
    linked: str = ""
    """The path of the file that it leads to, if not its own."""


def _figure(card: _Card) -> str:
    shown = f"{card.shown}/{card.entry.output}"
    source, target = (quote(os.fsencode(path)) for path in (shown, card.linked or shown))
    picture = f'<a href="{target}"><img loading="lazy" src="{source}" alt="result"></a>'
    caption = f"<figcaption>{escape(card.entry.name)}<small>{escape(card.note)}</small></figcaption>"
    mark = ' class="doubtful"' if card.is_doubtful else ""
    return f"<figure{mark}>{picture if card.shown else ''}{caption}</figure>\n"


def _page_name(page: int) -> str:
    return NAME if page == 1 else f"report-{page}.html"


def page_names(images: int) -> list[str]:
    return [_page_name(page) for page in range(1, max(1, math.ceil(images / IMAGES_PER_PAGE)) + 1)]


def _write_pages(writing: TextWriter, introduction: str, cards: Iterator[_Card], count: int) -> None:
    pages = len(page_names(count))
    for page in range(1, pages + 1):
        neighbours = [(page - 1, "previous"), (page + 1, "next")]
        links = " ".join(
            f'<a href="{_page_name(other)}">{word}</a>' for other, word in neighbours if 0 < other <= pages
        )
        navigation = f"<nav>Page {page} of {pages} {links}</nav>\n" if pages > 1 else ""
        with writing(_page_name(page)) as file:
            file.write(f"{OPENING}{_HEAD}<p>{introduction}</p>\n{navigation}")
            for section, members in groupby(islice(cards, IMAGES_PER_PAGE), key=lambda card: card.section):
                file.write(f"<h2>{escape(section)}</h2>\n<section>\n{''.join(map(_figure, members))}</section>\n")
            file.write(navigation)


def _confidence(row: Row) -> float:
    return float(row.get("confidence") or 1) if row["status"] == "ok" else -1


def write_report(writing: TextWriter, entries: Sequence[Entry], index: Index, link: Callable[[Entry], str]) -> None:
    def card(section: str, entry: Entry, row: Row) -> _Card:
        if row["status"] != "ok":
            return _Card(section, entry, row["status"], is_doubtful=True)
        scores = {name: row[name] for name in ("confidence", "presence") if row.get(name)}
        note = ", ".join(filter(None, [row.get("class"), *(f"{name} {score}" for name, score in scores.items())]))
        return _Card(section, entry, note, any(float(one) < 0.5 for one in scores.values()), THUMBNAILS, link(entry))

    groups = groupby(range(len(index)), key=lambda place: index[place]["group"])
    ranked = [(sorted((_confidence(index[place]), place) for place in places), name) for name, places in groups]
    ranked.sort(key=lambda group: group[0][0][0])
    cards = (card(name, entries[place], index[place]) for members, name in ranked for _, place in members)
    _write_pages(writing, _REVIEW, cards, len(index))


def write_discoveries(writing: TextWriter, entries: Iterable[Entry], index: Index, kinds: Sequence[str]) -> None:
    """`kinds` names the folder of each object's thumbnails."""
    holders: list[list[tuple[float, Entry]]] = [[] for _ in kinds]
    rest = []
    for entry, row in zip(entries, index):
        presence = [float(row[f"presence-{number}"] or 0) for number in range(1, len(kinds) + 1)]
        for found, present in zip(holders, presence):
            if present > 0.5:
                found.append((present, entry))
        if max(presence, default=0) <= 0.5:
            rest.append((entry, "" if row["status"] == "ok" else row["status"]))

    def cards() -> Iterator[_Card]:
        for kind, found in zip(kinds, holders):
            section = f"{kind}.safetensors, in {len(found):,} images"
            for present, entry in sorted(found, key=lambda holder: -holder[0]):
                yield _Card(section, entry, f"presence {present:.3f}", shown=kind)
        for entry, fault in rest:
            shown = "" if fault else THUMBNAILS
            yield _Card("In none of them" if kinds else "The images", entry, fault, bool(fault), shown)

    introduction = _DISCOVERIES if kinds else "Nothing recurs in these images."
    _write_pages(writing, introduction, cards(), sum(map(len, holders)) + len(rest))

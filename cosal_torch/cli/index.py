"""`index.csv`: a row for each image."""

import csv
from collections.abc import Iterable
from pathlib import Path

from cosal_torch.io.files import written_atomically

NAME = "index.csv"
COLUMNS = ("group", "file", "status", "presence", "box")
OPENING = ",".join(COLUMNS)


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else cell


def write_index(folder: Path, rows: Iterable[dict[str, str]], with_focus: bool) -> None:
    with written_atomically(folder / NAME, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.DictWriter(file, [*COLUMNS, *["focus"] * with_focus])
        writer.writeheader()
        writer.writerows({name: _as_text(cell) for name, cell in row.items()} for row in rows)

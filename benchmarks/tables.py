"""Printing results as Markdown."""

from tabulate import tabulate


def _cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 3 else f"{value:.3f}"


def print_table(rows):
    """Print dicts, with a column for each key that any of them has."""
    cells = [{name.replace("_", " "): _cell(value) for name, value in row.items()} for row in rows]
    print(tabulate(cells, "keys", "github", disable_numparse=True), end="\n\n", flush=True)


def print_row(row):
    """One line, for results that must show as they come."""
    print(", ".join(f"{name.replace('_', ' ')}: {_cell(value)}" for name, value in row.items()), flush=True)

"""Printing results as Markdown."""


def _cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 3 else f"{value:.3f}"


def print_table(rows):
    """Print dicts, with a column for each key that any of them has."""
    rows = list(rows)
    names = list(dict.fromkeys(name for row in rows for name in row))
    print("|", " | ".join(name.replace("_", " ") for name in names), "|\n" + "|---" * len(names) + "|")
    for row in rows:
        print("|", " | ".join(_cell(row.get(name, "")) for name in names), "|")
    print(flush=True)

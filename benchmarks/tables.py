"""Printing results as Markdown."""


def _cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 3 else f"{value:.3f}"


def print_table(rows):
    """Print dicts with the same keys, each as soon as it is made."""
    for index, row in enumerate(rows):
        if not index:
            print("|", " | ".join(name.replace("_", " ") for name in row), "|\n" + "|---" * len(row) + "|")
        print("|", " | ".join(map(_cell, row.values())), "|", flush=True)
    print()

"""Every quality figure in the docs, as Markdown tables. The scripts in `fitting/` write the folds' fits."""

import argparse
from pathlib import Path

from benchmarks.quality.folds import FITS
from benchmarks.quality.groups import following, group_sets, instances, nothing_shared, refinement, strangers
from benchmarks.quality.guidance import classes, corrections, discovery, prompts, small_folders, unrelated_products
from benchmarks.quality.hard import hard
from benchmarks.quality.papers import cut_quality, paper_variants, single_images, table_ii
from benchmarks.quality.robustness import awkward, corrupted_icoseg
from benchmarks.quality.scoring import CrossValidated
from benchmarks.tables import print_table

LEARNED = ("lite", "semantic")
FITTED = (*LEARNED, "appearance")
ALL = (*FITTED, "paper")
METHODS_OF = {
    group_sets: ALL,
    instances: ("lite",),
    strangers: FITTED,
    nothing_shared: LEARNED,
    unrelated_products: LEARNED,
    following: ALL,
    corrupted_icoseg: ("lite", "appearance"),
    awkward: ALL,
    prompts: FITTED,
    corrections: LEARNED,
    classes: LEARNED,
    hard: LEARNED,
    discovery: ("semantic",),
    small_folders: ("semantic",),
    refinement: ("semantic",),
}


def main():
    tables = {table.__name__: table for table in (*METHODS_OF, paper_variants, table_ii, cut_quality, single_images)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--methods", nargs="+", choices=ALL, help="default: those that each table is published for")
    parser.add_argument("--fits", type=Path, default=FITS)
    parser.add_argument("--shipped", action="store_true", help="score the numbers that ship, which have seen the data")
    arguments = parser.parse_args()
    for table in map(tables.get, arguments.tables):
        if table not in METHODS_OF:
            print_table(table(arguments.data))
            continue
        methods = (
            CrossValidated(name, None if arguments.shipped else arguments.fits)
            for name in arguments.methods or METHODS_OF[table]
        )
        print_table({"method": one.name, **row} for one in methods for row in table(arguments.data, one))


if __name__ == "__main__":
    main()

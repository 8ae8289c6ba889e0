"""Every CPU speed figure in the docs, as Markdown tables. The calls in a comparison take turns, in one process."""

import argparse
import os
import tempfile
from pathlib import Path

import cv2
import torch
from threadpoolctl import threadpool_limits

from benchmarks.speed.libraries import against_libraries, stages
from benchmarks.speed.ratios import host_work, large_cutouts, large_photos, masks, methods, refining, semantic
from benchmarks.speed.scaling import cold_start, features, folder_memory, group_sizes, two_cores
from benchmarks.speed.scene_files import EXAMPLES
from benchmarks.speed.trial import Trial
from benchmarks.tables import print_table


def main():
    ratios = masks, large_photos, large_cutouts, host_work, methods, semantic, refining
    tables = against_libraries, *ratios, stages, group_sizes, features, folder_memory, cold_start, two_cores
    by_name = {table.__name__: table for table in tables}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=by_name, default=by_name)
    parser.add_argument("--photos", type=Path, default=EXAMPLES, help="a folder for each group (default: the examples)")
    parser.add_argument("--one-thread", action="store_true", help="give every library one thread, and count CPU time")
    parser.add_argument("--earlier", type=Path, metavar="CHECKOUT", help="another version to compare semantic with")
    arguments = parser.parse_args()
    if arguments.one_thread:
        os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that some tables start
        threadpool_limits(1)
        torch.set_num_threads(1)
        cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(arguments, Path(scratch))
        for name in arguments.tables:
            print_table(by_name[name](trial))


if __name__ == "__main__":
    main()

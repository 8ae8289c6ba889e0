"""`cosal bench`."""

import json
from argparse import Namespace

from cosal_torch.bench.settings import JobSettings
from cosal_torch.bench.tables import Benchmark
from cosal_torch.cli.arguments import BENCH_TABLES
from cosal_torch.cli.bench_report import compare, differences, plot_throughput, print_table, read_run
from cosal_torch.cli.plots import check_can_plot
from cosal_torch.runtime.devices import resolve_device


def main(arguments: Namespace) -> int:
    device, earlier = resolve_device(arguments.device), read_run(arguments.compare) if arguments.compare else {}
    if arguments.plot:
        check_can_plot(arguments.plot)  # a mistake should not show only once all is measured
    job = {name: getattr(arguments, name) for name in ("method", "refine", "refiner", "save", "export")}
    scope = {name: getattr(arguments, name) for name in ("inputs", "size", "group_sizes", "batch_sizes", "repeats")}
    benchmark = Benchmark(JobSettings(device, parameters=dict(arguments.set), **job), **scope)
    run = benchmark.heading()
    size = f"{run['settings']['size']}{' (the median photo)' if benchmark.workload.keeps_sizes else ''}"
    title = f"{arguments.method}, {size}, {run['machine']['device']}"
    measured = {
        "kernels": benchmark.kernels(),
        "results": benchmark.stages(),
        "throughput": benchmark.throughput(),
        "job": benchmark.jobs(),
        "serial": benchmark.serial(),
    }
    tables = {
        name: rows if name in map(BENCH_TABLES.get, arguments.tables) else iter(()) for name, rows in measured.items()
    }
    tables |= {"comparison": compare(run, earlier), "changed": differences(run, earlier)}
    if not arguments.json:
        print(title, flush=True)
    for name, rows in tables.items():
        run[name] = list(rows)
        if not arguments.json:
            print_table(name, run[name])
    if arguments.json:
        print(json.dumps(run, indent=2))
    if arguments.plot:
        plot_throughput(run["throughput"], title, arguments.plot)
    return 0

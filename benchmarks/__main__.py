import argparse
import sys
from itertools import groupby
from pathlib import Path

import jax

from benchmarks import (
    accelerator_cases,
    clock_cases,
    fm_cases,
    fm_fit_cases,
    forecast_cases,
    graphgru_cases,
    hawkes_cases,
    kernel_cases,
    mesh_cases,
    report,
    space_cases,
)
from benchmarks.measure import Result, Unavailable, measure


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Check and time each kernel beside the NumPy reference and any installed peer, on JAX's "
        "default device. Install the peers with: pip install '.[peers]'",
    )
    parser.add_argument("--quick", action="store_true", help="fewer cases and sizes, in under a minute")
    parser.add_argument("--only", default="", metavar="TEXT", help="just the cases whose names hold this text")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"), metavar="DIR", help="for the results")
    parser.add_argument(
        "--table", choices=report.TITLES, help="just this table; the CPU runs 'accelerator' only if asked"
    )
    options = parser.parse_args()
    suited = {"accelerator": jax.default_backend() != "cpu", "mesh": jax.device_count() > 1}
    tables = [name for name in report.TITLES if suited.get(name, True)]
    cases = [
        case
        for table in ([options.table] if options.table else tables)
        for module in (
            hawkes_cases,
            clock_cases,
            kernel_cases,
            space_cases,
            fm_cases,
            fm_fit_cases,
            graphgru_cases,
            forecast_cases,
            accelerator_cases,
            mesh_cases,
        )
        for case in module.CASES
        if case.table == table and options.only in case.name and (case.quick_sizes or not options.quick)
    ]
    if not cases:
        parser.error(f"no case has {options.only!r} in its name")

    print(", ".join(f"{name}: {value}" for name, value in report.machine().items()))
    results: list[Result] = []
    for table, of_table in groupby(cases, lambda case: case.table):
        print(report.heading(table))
        for case in of_table:
            try:
                for result in measure(case, *((case.quick_sizes, 0.1) if options.quick else (case.sizes, 1.0))):
                    print(report.row(result), flush=True)
                    results.append(result)
            except Unavailable as reason:
                print(f"Skipped {case.name}: {reason}", file=sys.stderr)
    if not results:
        parser.error("none of these cases can run here")
    report.write(results, options.out)
    print(f"\nWrote results.md, results.json and scaling.png to {options.out}")


if __name__ == "__main__":
    main()

import argparse
from pathlib import Path

from benchmarks import fm_cases, fm_fit_cases, forecast_cases, graphgru_cases, hawkes_cases, report
from benchmarks.measure import Result, measure


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Check and time each kernel beside the NumPy reference and any installed peer, on JAX's "
        "default device. Install the peers with: pip install '.[peers]'",
    )
    parser.add_argument("--quick", action="store_true", help="fewer cases and sizes, in under a minute")
    parser.add_argument("--only", default="", metavar="TEXT", help="just the cases whose names hold this text")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"), metavar="DIR", help="for the results")
    options = parser.parse_args()
    cases = [
        case
        for module in (hawkes_cases, fm_cases, fm_fit_cases, graphgru_cases, forecast_cases)
        for case in module.CASES
        if options.only in case.name and (case.quick_sizes or not options.quick)
    ]
    if not cases:
        parser.error(f"no case has {options.only!r} in its name")

    print(", ".join(f"{name}: {value}" for name, value in report.machine().items()), report.HEADER, sep="\n\n")
    results: list[Result] = []
    for case in cases:
        for result in measure(case, *((case.quick_sizes, 0.1) if options.quick else (case.sizes, 1.0))):
            print(report.row(result, results[-1] if results else None), flush=True)
            results.append(result)
    report.write(results, options.out)
    print(f"\nWrote results.md, results.json and scaling.png to {options.out}")


if __name__ == "__main__":
    main()

"""The commands and their options. `jaxproc fm fit` runs `fit` in `_fm.py`, and so on."""

import argparse
from collections.abc import Callable

from jaxproc import __version__

type Add = Callable[..., argparse.Action]

_FILES = "CSV or TSV, gzipped or not, or Parquet"
_EXAMPLES = {
    "hawkes fit": [
        "quakes.csv --time Timestamp --time-unit day",
        "crimes.csv --time date --type district --text description --out results",
        "cases.csv --time week --count cases --covariates weather.csv",
        "quakes.csv --time time --coords lon lat --magnitude mag --power-law --forecast 30 --out results",
    ],
    "fm fit": [
        "ratings.csv --target stars --categorical user item --out results",
        "flights.csv --target arr_delay --above 10 --columns month day carrier origin dest --out results",
        "clicks.libsvm --solver sgd",
    ],
    "fm predict": ["results/model.npz new.csv --keep id > predictions.csv"],
    "graphgru fit": [
        "rain.csv --window 30 --horizon 20 --stations places.csv --out results",
        "speeds.csv --window 12 --horizon 12 --edges roads.csv --loss absolute",
    ],
    "graphgru predict": ["results/model.npz latest.csv > forecast.csv"],
}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="jaxproc",
        description="Hawkes processes, factorization machines and graph GRUs in JAX.",
        epilog="examples:\n  jaxproc demo\n"
        + "".join(f"  jaxproc {name} {examples[0]}\n" for name, examples in _EXAMPLES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=f"jaxproc {__version__}")
    commands = top.add_subparsers(required=True, metavar="COMMAND", dest="command")
    commands.add_parser("demo", help="run all three models on simulated data").set_defaults(action="run")
    hawkes, fm, graphgru = (
        commands.add_parser(name, help=purpose).add_subparsers(required=True, metavar="ACTION", dest="action")
        for name, purpose in [
            ("hawkes", "find which events set off which"),
            ("fm", "predict one column of a table from the others"),
            ("graphgru", "forecast many linked series"),
        ]
    )
    _action(hawkes, "hawkes fit", "fit a Hawkes process to a table with a row for each event", _hawkes_fit)
    _action(fm, "fm fit", "fit a factorization machine, and score it on held-out rows", _fm_fit)
    _action(fm, "fm predict", "write a saved model's predictions as CSV", _fm_predict)
    _action(graphgru, "graphgru fit", "fit a forecaster, and backtest it beside simple baselines", _graphgru_fit)
    _action(graphgru, "graphgru predict", "write a saved model's forecast as CSV", _graphgru_predict)
    return top


def check_ranges(options: argparse.Namespace) -> None:
    """Before any file is read."""
    if not 0 <= getattr(options, "holdout", 0) < 1:
        raise ValueError(f"--holdout {options.holdout} must be from 0 and below 1")
    if not 0 < (horizon := 1 if getattr(options, "forecast", None) is None else options.forecast) < float("inf"):
        raise ValueError(f"--forecast {horizon} must be positive")
    for name, least in ("iterations", 1), ("links", 0), ("grid", 1):
        if (count := getattr(options, name, None)) is not None and count < least:
            raise ValueError(f"--{name} {count} must be a whole number from {least}")


def _action(
    actions: argparse._SubParsersAction, name: str, purpose: str, add_options: Callable[[argparse.ArgumentParser], None]
) -> None:
    command = actions.add_parser(
        name.split()[1],
        help=purpose,
        description=purpose[0].upper() + purpose[1:] + ".",
        epilog="examples:\n" + "".join(f"  jaxproc {name} {example}\n" for example in _EXAMPLES[name]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_options(command)
    written = "the model, result tables and plots" if name.endswith("fit") else "the results"
    command.add_argument("--out", metavar="DIR", help=f"write {written} in this folder")
    command.add_argument("--json", action="store_true", help="print one JSON object in place of the text")
    add = command.add_argument_group("for files that can be read in two ways").add_argument
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,")
    add("--date-order", choices=["dmy", "mdy", "ymd"], help="the order of day, month and year")


def _columns(add: Add, option: str, purpose: str) -> None:
    add(option, nargs="+", action="extend", default=[], metavar="COL", help=purpose)


def _hawkes_fit(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="EVENTS", help=_FILES)
    command.add_argument("--links", type=int, metavar="N", help="list the N most probable pairs (with --out, 1000)")

    add = command.add_argument_group("columns").add_argument
    add("--time", required=True, metavar="COL", help="numbers or dates")
    add("--type", metavar="COL", help="each event's kind or place")
    _columns(add, "--marks", "categories that linked events tend to share")
    _columns(add, "--text", "free text, compared by TF-IDF")
    add(
        "--coords",
        nargs=2,
        default=[],
        metavar=("X", "Y"),
        help="places: latitude and longitude, or x and y on one scale",
    )
    add("--magnitude", metavar="COL", help="its effect on the number of children, and on their range, is learned")
    add("--size", metavar="COL", help="multiplies each event's effect on others")
    add("--sequence", metavar="COL", help="splits the rows into independent sequences")
    add("--count", metavar="COL", help="how many events each row stands for, as in counts by day")
    _columns(add, "--keep", "copied to the result tables, such as an id")

    model = command.add_argument_group("model")
    add = model.add_argument
    add(
        "--time-unit",
        choices=["second", "minute", "hour", "day", "week", "year"],
        help="the unit of the results. Dates and Unix times are converted to it, and other numbers are taken "
        "to be in it. Without it, dates are in days and numbers stay as they are",
    )
    decay = model.add_mutually_exclusive_group().add_argument
    decay("--decay", type=float, metavar="RATE", help="hold the decay at this rate, instead of learning it")
    decay("--power-law", action="store_true", help="Omori's law in place of an exponential decay")
    decay("--per-pair", action="store_true", help="learn a decay for each pair of types")
    decay("--free-form", action="store_true", help="learn a kernel of any shape, which may rise before it falls")
    add("--support", type=float, metavar="LAG", help="the free form's longest lag (default: from the data)")
    add("--bins", type=int, metavar="N", help="give the free form so many equal bins (default: a smooth curve)")
    add("--no-taper", action="store_true", help="never taper the power law")
    add("--l1", type=float, metavar="PENALTY", help="on the adjacency; 0 is the plain maximum (default: from the data)")
    add("--start", metavar="TIME", help="when observation began, written like the times (default: the first event)")
    add("--end", metavar="TIME", help="when it ended (default: the last event)")
    add("--since", metavar="TIME", help="earlier events only excite, and are not scored")
    add("--region", metavar="FILE", help="the corners of the area observed, under the names of --coords")
    add("--uniform", action="store_true", help="never fit a background map")
    add("--whole-plane", action="store_true", help="integrate each event's effect beyond the region too")

    add = command.add_argument_group("clock and baseline").add_argument
    add(
        "--schedule",
        choices=["auto", "none", "day", "week"],
        default="auto",
        help="auto (the default) finds closed hours and cycles in dates; none is a constant baseline; day and week "
        "give each hour its own",
    )
    add("--trend", action="store_true", help="let the baseline drift")
    add("--covariates", metavar="FILE", help="a table of times and numbers, in which the log baseline is linear")
    add("--observed", metavar="FILE", help="a table of from and to: no event can be seen outside these intervals")
    add(
        "--resolution",
        type=float,
        metavar="STEP",
        help="what the times are rounded to, in time units; 0 is exact (default: found from them)",
    )
    add("--zone", metavar="NAME", help="for times in UTC, the clock that cycles follow, such as America/New_York")

    add = command.add_argument_group("forecast").add_argument
    add("--forecast", type=float, metavar="HORIZON", help="count the events in so many time units after the end")
    add("--grid", type=int, default=30, metavar="N", help="cells along the longer side of its map (default: 30)")
    add("--min-magnitude", type=float, metavar="M", help="map only the events of at least this magnitude")


def _fm_fit(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="TABLE", help=f"{_FILES}; or without --target, LIBSVM or libFM text")
    add = command.add_argument_group("columns").add_argument
    add("--target", metavar="COL", help="what to predict: a number, or one of two classes. Blank rows are not fitted")
    _columns(add, "--columns", "what to predict it from (default: all the others)")
    _columns(add, "--ignore", "left out, such as what is known only afterwards")
    _columns(add, "--categorical", "numbers that are only labels")
    _columns(add, "--keep", "left out, and copied to the predictions, such as an id")

    add = command.add_argument_group("classes from the target").add_mutually_exclusive_group().add_argument
    add("--above", type=float, metavar="NUMBER", help="predict whether it is above this")
    add("--positive", metavar="CLASS", help="predict whether it is this class")
    add("--ordered", nargs="*", metavar="CLASS", help="they are ratings; list named ones from lowest to highest")

    add = command.add_argument_group("model").add_argument
    add("--solver", choices=["mcmc", "als", "sgd"], default="mcmc", help="default: mcmc")
    add("--rank", type=int, default=8, metavar="N", help="the length of each feature's vector (default: 8)")
    add("--iterations", type=int, default=100, metavar="N", help="sweeps or epochs (default: 100)")
    _checking(add, "a random part of the rows")


def _fm_predict(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help="from fm fit --out")
    command.add_argument("file", metavar="TABLE", help="rows with the columns that the model was fitted to")
    _columns(command.add_argument, "--keep", "copied to the predictions, such as an id")


def _graphgru_fit(command: argparse.ArgumentParser) -> None:
    _series(command)
    add = command.add_argument_group("stations").add_argument
    add("--stations", metavar="FILE", help="a table of station, lat and lon")
    add("--edges", metavar="FILE", help="a table of source, target and, if you like, weight")
    kinds = ["auto", "learned", "attention", "low_rank", "nearest", "given", "none"]
    add("--edge-kind", choices=kinds, default="auto", help="default: auto, which learns the edges' weights")

    add = command.add_argument_group("model").add_argument
    add("--window", type=int, required=True, metavar="N", help="the steps that a forecast reads")
    add("--horizon", type=int, required=True, metavar="N", help="the steps that it covers")
    add("--loss", choices=["squared", "absolute"], default="squared", help="for the mean (default) or the median")
    add("--quantiles", type=float, nargs="*", default=[0.1, 0.5, 0.9], metavar="LEVEL", help="default: 0.1 0.5 0.9")
    add("--hidden-size", type=int, default=32, metavar="N", help="the length of a station's state (default: 32)")
    add("--max-steps", type=int, default=2000, metavar="N", help="the most training steps (default: 2000)")
    _checking(add, "the last part of the series")


def _graphgru_predict(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help="from graphgru fit --out")
    _series(command)


def _series(command: argparse.ArgumentParser) -> None:
    shape = "a column for each station, or a row for each time and station"
    command.add_argument("file", metavar="SERIES", help=f"{_FILES}, with {shape}")
    add = command.add_argument_group("columns").add_argument
    add("--time", metavar="COL", help="default: the one with dates")
    add("--station", metavar="COL", help="in a long table; default: the one with text")
    _columns(add, "--ignore", "left out")
    add("--covariates", metavar="FILE", help="a table of what is known in advance, to the end of the horizon")


def _checking(add: Add, part: str) -> None:
    purpose = f"{part}, held out for the scores; the saved model then learns from it too (default: 0.2; 0 for none)"
    add("--holdout", type=float, default=0.2, metavar="PART", help=purpose)
    add("--seed", type=int, default=0, metavar="N", help="of the random numbers (default: 0)")

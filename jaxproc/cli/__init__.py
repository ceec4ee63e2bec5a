"""The `jaxproc` command. Each command imports its libraries only when it runs, so that help is instant."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from jaxproc import __version__

_HAWKES_EXAMPLES = """examples:
  jaxproc hawkes fit quakes.csv --time Timestamp --time-unit day
  jaxproc hawkes fit crimes.csv --time date --type beat --text description --schedule day --links 20
"""


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not lose the fit
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"jaxproc: warning: {message}", file=sys.stderr)
            import_module(f"jaxproc.cli.{options.module}").run(options)
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except (ValueError, EOFError, MemoryError, ArithmeticError) as error:
        return _fail(error)
    return 0


def _fail(message: object) -> int:
    print(f"jaxproc: {message}", file=sys.stderr)
    return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxproc", description="Hawkes processes, factorization machines and graph GRUs in JAX."
    )
    parser.add_argument("--version", action="version", version=f"jaxproc {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("demo", help="run all three models on simulated data").set_defaults(module="_demo")
    hawkes = commands.add_parser("hawkes", help="find which events set off which")
    fit = hawkes.add_subparsers(required=True, metavar="ACTION").add_parser(
        "fit",
        help="fit a Hawkes process to a table of events",
        description="Fit a Hawkes process to a CSV or TSV file with a row for each event.",
        epilog=_HAWKES_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _add_hawkes_options(fit)
    _add_table_options(fit)
    return parser


def _add_hawkes_options(fit: argparse.ArgumentParser) -> None:
    fit.set_defaults(module="_hawkes")
    fit.add_argument("file", metavar="EVENTS", help="the table, which may be gzipped")
    fit.add_argument("--links", type=int, default=0, metavar="N", help="also list the N most probable pairs")
    fit.add_argument("--json", action="store_true", help="print one JSON object in place of the summary")

    add = fit.add_argument_group("columns").add_argument
    add("--time", required=True, metavar="COL", help="numbers or dates")
    add("--type", metavar="COL", help="each event's kind or place")
    add("--marks", nargs="+", default=[], metavar="COL", help="categories that linked events tend to share")
    add("--text", nargs="+", default=[], metavar="COL", help="free text, compared by TF-IDF")
    add("--coords", nargs=2, default=[], metavar=("X", "Y"), help="coordinates on one scale")
    add("--size", metavar="COL", help="multiplies each event's effect on others")
    add("--sequence", metavar="COL", help="splits the rows into independent sequences")

    add = fit.add_argument_group("model").add_argument
    add(
        "--time-unit",
        choices=["second", "minute", "hour", "day", "week", "year"],
        help="the unit of the results. Dates and Unix times are converted to it, and other numbers are taken "
        "to be in it. Without it, dates are in days and numbers stay as they are",
    )
    add("--decay", type=float, metavar="RATE", help="hold the decay at this rate, instead of learning it")
    add("--schedule", choices=["day", "week"], help="give each hour of the day or week its own baseline")
    add("--start", metavar="TIME", help="when observation began, written like the times (default: the first event)")
    add("--end", metavar="TIME", help="when it ended (default: the last event)")


def _add_table_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("for files that can be read in two ways").add_argument
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,")
    add("--date-order", choices=["dmy", "mdy", "ymd"], help="the order of day, month and year")

"""The `jaxproc` command. Each command imports its libraries only when it runs, so that help is instant."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from jaxproc.cli._parser import check_ranges, parser


def program() -> int:
    """`main` as a process of its own, which keeps compiled code on disk for the next run."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "jaxproc"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # A cache that is read-only or damaged only costs the time to compile.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    return main()


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not lose the fit
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        check_ranges(options)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"jaxproc: warning: {message}", file=sys.stderr)
            getattr(import_module(f"jaxproc.cli._{options.command}"), options.action)(options)
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except (ValueError, MemoryError, ArithmeticError) as error:
        return _fail("; ".join([str(error), *getattr(error, "__notes__", [])]))
    return 0


def _fail(message: object) -> int:
    print(f"jaxproc: {message}", file=sys.stderr)
    return 1

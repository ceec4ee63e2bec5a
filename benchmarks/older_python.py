"""Jobs of `older_peers.py`, run by the Python that `PEER_PYTHON` names."""

import os
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

_VARIABLE = "PEER_PYTHON"


def has_older_python() -> bool:
    return _VARIABLE in os.environ


def older_peer(job: str, *arguments: object) -> Callable[[], float]:
    """Only the job's name and its result cross the pipe while it is timed."""
    _ask(job, arguments)
    return lambda: _ask(job, ())


def _ask(job: str, arguments: tuple[object, ...]) -> float:
    process = _older_python()
    pickle.dump((job, arguments), process.stdin)
    process.stdin.flush()
    return pickle.load(process.stdout)


@cache
def _older_python() -> Any:
    program = Path(__file__).with_name("older_peers.py")
    return Popen([os.environ[_VARIABLE], "-Wignore", program], stdin=PIPE, stdout=PIPE)

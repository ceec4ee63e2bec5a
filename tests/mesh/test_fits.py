"""The same fits on one device, on four, and in two processes on 127.0.0.1."""

import pickle
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxproc
from tests.fm.data import ratings
from tests.helpers import assert_close
from tests.mesh.jobs import JOBS, mistakes, whole

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _no_compilation_cache(monkeypatch):
    """On the CPU, JAX's processes wait for each other for ever if one loads a program that another compiles."""
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)


def run_two(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        command = [sys.executable, "-m", "tests.mesh.jobs", f"127.0.0.1:{free.getsockname()[1]}"]
    processes = [subprocess.Popen([*command, rank, *map(str, arguments)], cwd=ROOT) for rank in "01"]
    try:
        return [process.wait(900) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_four_devices_and_two_processes_give_one_devices_results(mesh, tmp_path):
    assert run_two("compare", tmp_path) == [0, 0]
    first, second = (pickle.loads((tmp_path / rank).read_bytes()) for rank in "01")
    for message in mistakes(mesh, 0):
        assert message in first[message]
        assert message in second[message]
    expected = {}
    for job, tolerance in JOBS.items():
        name, (expected[job.__name__], answers) = job.__name__, job(None, whole)
        assert_close(job(mesh, whole)[1], answers, tolerance)
        assert_close(first[name], answers, tolerance)
        assert_close(second[name], first[name], 0)

    saved, alone = jaxproc.load(tmp_path / "hawkes_fit.npz"), expected["hawkes_fit"]
    assert (saved.mesh, saved.n_events_, saved.types_.tolist()) == (None, alone.n_events_, ["a", "b", "c"])
    assert_close(*[own.intervals()[1] for own in (saved, alone)], 1e-3)
    assert saved.summary().splitlines()[:4] == alone.summary().splitlines()[:4]
    with pytest.raises(ValueError, match="keeps no events"):
        saved.links()
    assert_close(jaxproc.load(tmp_path / "forecaster_fit.npz").predict(), first["forecaster_fit"][0], 1e-6)


@pytest.mark.parametrize("victim", [0, 1])
def test_when_one_process_dies_the_other_fails_and_the_saved_model_opens(victim, tmp_path):
    codes = run_two("die", tmp_path, victim)
    assert codes[victim] == -signal.SIGKILL
    assert codes[1 - victim] not in (0, -signal.SIGKILL)
    model = jaxproc.load(tmp_path / "model.npz")
    assert model.n_iter_ % 20 == 0
    assert np.isfinite(model.set_params(n_iter=1).fit(*ratings()[:2]).w0_)


def test_the_manuals_two_processes_agree(monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    command = [sys.executable, "docs/two_processes.py"]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=900, cwd=ROOT).stdout
    first, second = re.findall(r"events, decay (\S+); FM intercept (\S+),", output)
    assert first == second
    assert float(first[0]) == pytest.approx(1.5, abs=0.1)

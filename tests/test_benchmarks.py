"""The benchmark times only right answers, and writes its three files."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import report
from benchmarks.__main__ import main
from benchmarks.measure import Case, Job, measure


def case(**rivals):
    return Case("double", "rows", (10, 100), (), lambda size: Job(lambda x: 2 * x.max(), (jnp.ones(size),), rivals))


def test_a_wrong_or_unchecked_answer_is_never_timed():
    with pytest.raises(AssertionError, match="double at size 10 disagrees with peer"):
        next(measure(case(peer=lambda: 2.01), [10], 0))
    with pytest.raises(ValueError, match="nothing checks double"):
        next(measure(case(), [10], 0))


def test_a_case_without_its_data_is_skipped_by_name(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("benchmarks.fm_data._A9A", tmp_path)
    monkeypatch.setattr("sys.argv", ["benchmarks", "--only", "a9a"])
    with pytest.raises(SystemExit):
        main()
    assert "Skipped FM MCMC fit, a9a" in capsys.readouterr().err


def test_the_report(tmp_path):
    report.write(list(measure(case(peer=lambda: np.float64(2)), [10, 100], 0)), tmp_path)
    small, large = json.loads((tmp_path / "results.json").read_text(encoding="utf-8"))["results"]
    assert small["peak_bytes"] < 100 * 4 <= large["peak_bytes"]
    assert list(large["rival_seconds"]) == ["peer"]
    assert "| double | 100 |" in (tmp_path / "results.md").read_text(encoding="utf-8")
    assert (tmp_path / "scaling.png").read_bytes().startswith(b"\x89PNG")

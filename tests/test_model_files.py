"""A saved model comes back whole, from this release or an earlier one, or fails with the cause."""

import json

import numpy as np
import optax
import pytest

import jaxproc
from jaxproc import fm, hawkes
from jaxproc._migrations import FORMAT
from tests.helpers import assert_close
from tests.models import FOLDER, FRAME, KINDS, MATRIX, PAIRS, QUAKES, SERIES, Y, answers, answers_in_space

STORED = FOLDER / str(FORMAT)
MORE_DATA = {"regressor": (FRAME, Y), "ranker": (MATRIX, PAIRS), "forecaster": (SERIES,)}


def names_in(node):
    """Every tag and field name in a header."""
    if isinstance(node, dict):
        return {*node, *names_in(list(node.values()))}
    return {*names_in(entry) for entry in node} if isinstance(node, list) else set()


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_answers_the_same_from_every_format_and_from_a_fresh_file(kind, tmp_path):
    for version in range(1, FORMAT + 1):
        stored = jaxproc.load(FOLDER / str(version) / f"{kind}.npz")
        with np.load(FOLDER / str(version) / f"{kind}-answers.npz") as expected:
            assert_close(answers(kind, stored), list(expected.values()), 1e-3)

    model = KINDS[kind][0]()
    model.save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model")
    assert (loaded.get_params(), set(vars(loaded))) == (model.get_params(), set(vars(model)))
    assert set(vars(stored)) == set(vars(model)), "the attributes have changed, so the format has"
    assert names_in(header_of(tmp_path / "model")) == names_in(header_of(STORED / f"{kind}.npz"))
    assert_close(answers(kind, loaded), answers(kind, model), 0)
    if kind in MORE_DATA:
        resumed = [own.set_params(warm_start=True).fit(*MORE_DATA[kind]) for own in (loaded, model)]
        assert_close(*[answers(kind, own) for own in resumed], 0)


def test_a_hawkes_model_from_several_processes_opens():
    """The file was written by the `hawkes_fit` of `tests/mesh/jobs.py`. It holds diagnostics in place of events."""
    model = jaxproc.load(FOLDER / "2" / "hawkes-processes.npz")
    with np.load(FOLDER / "2" / "hawkes-processes-answers.npz") as expected:
        assert_close([model.standard_errors_, model.branching_matrix_], list(expected.values()), 1e-5)
    assert "734, 3 types" in model.summary()


def test_a_model_in_space_opens():
    with np.load(FOLDER / "3" / "hawkes-space-answers.npz") as expected:
        assert_close(answers_in_space(jaxproc.load(FOLDER / "3" / "hawkes-space.npz")), list(expected.values()), 1e-3)


def test_a_model_whose_coords_were_grid_marks_opens():
    model = jaxproc.load(FOLDER / "2" / "hawkes-grid.npz")
    with np.load(FOLDER / "2" / "hawkes-grid-answers.npz") as expected:
        assert_close([model.score(QUAKES[30:]), model.links(top=3).probability], list(expected.values()), 1e-3)
    assert model.range_ is None


def test_a_loaded_hawkes_model_moves_its_events_to_the_device_once(monkeypatch):
    model = jaxproc.load(STORED / "hawkes.npz")
    first = model.residuals()
    monkeypatch.delattr("jaxproc.hawkes._data.event_log.EventLog.to_events")
    assert_close(model.residuals(), first, 0)


def test_encoders_and_odd_settings_are_saved(tmp_path):
    for encoder in hawkes.MarkEncoder(["at", "band"], "note"), fm.FrameEncoder(categorical={"at"}):
        encoder.fit(FRAME).save(tmp_path / "encoder.npz")
        assert not (jaxproc.load(tmp_path / "encoder.npz").transform(FRAME) != encoder.transform(FRAME)).nnz

    model = KINDS["ranker"][0]().set_params(optimizer=optax.sgd(0.1), random_state=np.random.default_rng(0))
    model.fit(MATRIX, PAIRS).save(tmp_path / "own.npz")
    loaded = jaxproc.load(tmp_path / "own.npz")
    assert (loaded.predict(MATRIX) == model.predict(MATRIX)).all()
    with pytest.raises(ValueError, match="optimizer has changed"):
        loaded.set_params(warm_start=True).fit(MATRIX, PAIRS)


@pytest.mark.parametrize("kind", KINDS)
def test_a_users_own_attributes_are_kept_whatever_their_names(kind, tmp_path):
    """Formats 1 and 2 stored them beside the model's. Format 3 stores some of the model's under these very names."""
    added = {"note": "v3", "seed": 7, "state": "CA", "checkpoint": [1.5]}
    header = header_of(FOLDER / "2" / f"{kind}.npz")
    next(iter(header["model"].values())).update(added)
    old = jaxproc.load(with_header(header, tmp_path / "old.npz", FOLDER / "2" / f"{kind}.npz"))
    old.save(tmp_path / "new.npz")
    for model in old, jaxproc.load(tmp_path / "new.npz"):
        assert {name: getattr(model, name) for name in added} == added
        assert_close(answers(kind, model), answers(kind, jaxproc.load(FOLDER / "2" / f"{kind}.npz")), 0)


def header_of(path):
    with np.load(path) as archive:
        return json.loads(archive["header"].tobytes())


def with_header(change, path, source=STORED / "ranker.npz"):
    with np.load(source) as archive:
        parts = dict(archive)
    header = json.dumps(header_of(source) | change)
    np.savez(path, **parts | {"header": np.frombuffer(header.encode(), np.uint8)})
    return path


def test_a_damaged_foreign_or_newer_file_is_refused(tmp_path):
    whole, path = (STORED / "ranker.npz").read_bytes(), tmp_path / "model.npz"
    flipped = whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]
    for content in b"", b"a,b\n1,2\n", whole[:-40], flipped, (STORED / "ranker-answers.npz").read_bytes():
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is damaged, or is not a jaxproc model"):
            jaxproc.load(path)
    for change in {"family": "cli"}, {"model": {"Popen": {"args": "true"}}}:
        with pytest.raises(ValueError, match="is damaged"):
            jaxproc.load(with_header(change, path))
    with pytest.raises(ValueError, match=r"has format 99, from jaxproc 9\.0.*upgrade"):
        jaxproc.load(with_header({"format": 99, "jaxproc": "9.0"}, path))
    with pytest.raises(ValueError, match="class FMRanker, not HawkesProcess"):
        hawkes.HawkesProcess.load(STORED / "ranker.npz")


def test_a_save_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def half_written(file, *_, **__):
        file.write(b"half")
        raise KeyboardInterrupt

    (tmp_path / "model.npz").write_text("old")
    monkeypatch.setattr(np, "savez_compressed", half_written)
    with pytest.raises(KeyboardInterrupt):
        jaxproc.load(STORED / "ranker.npz").save(tmp_path / "model.npz")
    with pytest.raises(ValueError, match="not fitted"):
        fm.FMRanker().save(tmp_path / "model.npz")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]

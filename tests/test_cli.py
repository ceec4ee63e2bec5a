import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxproc
from jaxproc import fm, hawkes, tables
from jaxproc.cli import main
from tests.hawkes.data import simulated
from tests.helpers import assert_close
from tests.models import COORDS, FOLDER, FRAME, MATRIX, QUAKES, SERIES, Y


@pytest.fixture
def command(tmp_path, capsys):
    def command(content, *options):
        file = tmp_path / "events.csv"
        if content is not None:
            file.write_text(content)
        return main(["hawkes", "fit", str(file), *options]), *capsys.readouterr()

    return command


def test_the_command_gives_the_librarys_fit(command):
    rows = simulated()
    seconds, names = np.round(rows["times"] * 3600).astype(int) + 1_704_067_200, np.array(["arson", "theft"])
    dates = seconds.astype("datetime64[s]")
    model = hawkes.HawkesProcess().fit(hawkes.as_events(dates, rows["types"], start="2024-01-01", time_unit="hour"))
    for times, start in [(seconds, "1704067200"), (dates, "2024-01-01")]:
        content = "at,kind\n" + "".join(f"{at},{kind}\n" for at, kind in zip(times, names[rows["types"]], strict=True))
        options = "--time", "at", "--type", "kind", "--time-unit", "hour", "--start", start, "--links", "2"
        status, out, _ = command(content, *options, "--json")
        report = json.loads(out)
        assert (status, report["n_events"], report["types"]) == (0, len(times), ["arson", "theft"])
        for name in ("baseline", "adjacency", "decay", "log_likelihood"):
            assert_close(np.array(report[name]), getattr(model, name + "_"), 1e-6)
        assert [link["child_row"] - 1 for link in report["links"]] == model.links(top=2).child.tolist()
    assert re.search(rf"adjacency arson -> theft +{model.adjacency_[1, 0]:.5g}", command(content, *options)[1])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "events.csv: No such file"),
        ("a,b\n1,2\n", [], "no column 't'; its columns are 'a', 'b'"),
        ("t,b\n1,2\n,2\n3,2\n", [], "time nan on line 3 is missing"),
        ("t\n1\n2\n3\n", ["--end", "2.5"], "on line 4 is outside the window"),
        ("t\n1\n2\n3\n", ["--start", "2024-01-01"], "--start 2024-01-01 is not written like the times"),
        ("t\n1\n2\n3\n", ["--decay", "-1"], "decay is -1.0"),
        ("t\n1\n2\n3\n", ["--region", "corners.csv"], "--region needs --coords"),
        ("t,lat,lon\n1,2,3\n2,100,3\n", ["--coords", "lat", "lon"], "latitude 100.0 on line 3 is not from"),
        ("t,size\n1,2\n2,big\n", ["--size", "size"], "size 'big' on line 3 is not a number"),
    ],
)
def test_bad_input_is_one_message(content, options, message, command):
    status, out, err = command(content, "--time", "t", *options)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_the_command_fits_in_space_and_maps_a_forecast(command, tmp_path):
    (tmp_path / "region.csv").write_text("LAT;Lon\n-19;179\n-19;-179\n-15,5;-179\n-15,5;179\n")
    options = "--time at --coords lat lon --magnitude size --forecast 1 --grid 7 --min-magnitude 2 --json --since"
    files = "--region", str(tmp_path / "region.csv"), "--out", str(tmp_path / "out")
    status, out, _ = command(QUAKES.to_csv(index=False), *options.split(), "2024-01-01 12:00:00", *files)
    report, model = json.loads(out), jaxproc.load(tmp_path / "out" / "model.npz")
    assert (status, report["n_events"], report["distance_unit"], np.ptp(model.region_, axis=0).tolist()) == (
        0,
        81,
        "km",
        [2, 3.5],
    )
    assert report["key_figures"]["range"]["value"] == pytest.approx(model.range_, rel=1e-5)
    cells = pd.read_csv(tmp_path / "out" / "forecast.csv")
    assert (len(cells), cells.latitude_from.min()) == (4 * 7, -19)
    assert 0 < cells["mean"].sum() < 0.6 * report["forecast"]["mean"]
    assert {"background_map.png", "link_map.png", "forecast_map.png"} < set(os.listdir(tmp_path / "out"))


@pytest.mark.heavy
def test_the_demo_finds_what_it_planted(capsys):
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    assert float(re.search(r"true 1.5 +fitted (\S+)", out)[1]) == pytest.approx(1.5, rel=0.05)
    assert float(re.search(r"held-out RMSE ([\d.]+)", out)[1]) < 0.35
    assert float(re.search(r"network ([\d.]+)", out)[1]) < 0.85 * float(re.search(r"climatology ([\d.]+)", out)[1])


@pytest.fixture
def jaxproc_in(tmp_path, capsys, monkeypatch):
    """Runs a command line in an empty folder, and gives its standard output or else its message."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()[status == 1]

    return run


def pictures(folder):
    return {path.stem for path in Path(folder).glob("*.png") if path.read_bytes().startswith(b"\x89PNG")}


def test_events_go_to_named_links_and_plots(jaxproc_in):
    FRAME.assign(id=FRAME.index + 100).to_csv("events.csv", index=False)
    jaxproc_in("hawkes fit events.csv --time at --type place --text note --marks band --decay 100 --keep id --out o")
    model, links = jaxproc.load("o/model.npz"), pd.read_csv("o/links.csv")
    child, parent, probability = model.links(top=len(links))
    assert_close(links.probability.values, probability, 1e-9)
    assert (links.child_id.tolist(), links.parent_note.tolist()) == (
        (child + 100).tolist(),
        FRAME.note[parent].tolist(),
    )
    assert set(links.child_place) == {"Köln", "'=SUM(A1)", "$a_$"}
    assert pd.read_csv("o/influence.csv").children[0] == pytest.approx(model.branching_matrix_.max())
    assert pd.read_csv("o/parents.csv").group.tolist() == (model.groups() + 1).tolist()
    assert pictures("o") == {"influence", "intensity", "linked_events", "residual_qq", "triggering_kernel"}
    assert "would replace the input" in jaxproc_in("hawkes fit o/links.csv --time child_at --out o", 1)


def test_a_table_goes_to_predictions(jaxproc_in, rng):
    table = pd.DataFrame(
        {"id": np.arange(300) + 1000, "shop": rng.choice(["007", "008"], 300), "day": rng.choice(list("xy"), 300)}
    )
    table["delay"] = np.where(
        table.id < 1010, np.nan, 30 * ((table.shop == "007") == (table.day == "x")) + rng.normal(size=300)
    )
    table.to_csv("t.csv", index=False)
    facts = json.loads(jaxproc_in("fm fit t.csv --target Delay --above 10 --keep id --iterations 20 --out o --json"))
    assert (facts["n_rows"], facts["n_rows_without_target"], facts["held_out"]["auc"]) == (
        290,
        10,
        {"model": 1, "baseline": 0.5},
    )
    written = pd.read_csv("o/predictions.csv")
    assert (written.prediction == ((table.shop == "007") == (table.day == "x"))).all()
    assert pictures("o") == {"calibration", "learning_curve", "roc", "strongest_pairs"}

    table[["day", "id", "shop"]].to_csv("new.tsv.gz", sep="\t", index=False)
    assert pd.read_csv(io.StringIO(jaxproc_in("fm predict o/model.npz new.tsv.gz --keep id"))).equals(written)
    for line, message in {
        "fm fit t.csv": "name the column to predict with --target",
        "fm fit t.csv --target late": "its columns are 'id', 'shop', 'day', 'delay'",
        "fm fit t.csv --target delay --above 99": "no delay is above 99",
        "fm predict t.csv t.csv": "is not a jaxproc model",
        "graphgru predict o/model.npz t.csv": "class FMClassifier, not Forecaster",
    }.items():
        assert message in jaxproc_in(line, 1)


def test_libsvm_text_and_a_model_from_python(jaxproc_in):
    Path("rows").write_text(
        "".join(
            f"{y} " + " ".join(f"{j}:{x}" for j, x in enumerate(row) if x) + "\n"
            for y, row in zip(Y, MATRIX, strict=True)
        )
    )
    errors = json.loads(jaxproc_in("fm fit rows --solver als --rank 2 --json"))["held_out"]["rmse"]
    assert errors["model"] < 0.7 * errors["baseline"]
    shutil.copy(FOLDER / "1/classifier.npz", "model")
    assert (
        json.loads(jaxproc_in("fm predict model rows --json"))["prediction"]
        == jaxproc.load("model").predict(MATRIX).tolist()
    )
    Path("hashed").write_text("1 999999999999:1\n0 1:1\n")
    assert "1,000,000,000,000 features needs about" in jaxproc_in("fm fit hashed", 1)


def test_a_series_goes_to_a_forecast(jaxproc_in):
    wide = SERIES.tz_localize(None)
    wide.to_csv("wide.csv", sep=";", decimal=",", date_format="%d.%m.%Y")
    wide.reset_index().melt("day", var_name="where")[::-1].to_csv("long.csv")
    pd.DataFrame(COORDS, wide.columns, ["Lat", "Lon"])[::-1].to_csv("places.csv", index_label="name")
    fit = "graphgru fit wide.csv --window 3 --horizon 2 --hidden-size 2 --max-steps 2"
    backtest = json.loads(jaxproc_in(f"{fit} --stations places.csv --out o --json"))["backtest"]
    assert (backtest["period"], backtest["held_out"]) == (["2024-05-12", "2024-05-29"], True)
    model, written = jaxproc.load("o/model.npz"), pd.read_csv("o/forecast.csv")
    assert model.coords_.tolist() == [COORDS[1], COORDS[2], COORDS[0]]
    assert written.iloc[-1, :3].tolist() == ["2024-05-31", 2, "Köln"]
    assert_close(written.forecast.values, model.predict(wide).values.ravel(), 1e-9)
    assert pictures("o") == {"edges", "error_by_lead", "forecast", "learning_curve"}
    assert pd.read_csv(io.StringIO(jaxproc_in("graphgru predict o/model.npz long.csv"))).equals(written)

    Path("roads.csv").write_text("source,target\nKöln,7\nBonn,7\n", encoding="utf-8")
    assert "'Bonn' on line 3 of roads.csv is not in the series" in jaxproc_in(f"{fit} --edges roads.csv", 1)
    assert "needs the coordinates" in jaxproc_in(f"{fit} --edge-kind nearest", 1)
    wide.to_csv("wide.csv", header=False)
    assert "add a header" in jaxproc_in(fit, 1)
    pd.concat([wide, wide[:1]]).to_csv("wide.csv")
    assert "the time 2024-03-01 on line 92 of wide.csv is repeated" in jaxproc_in(fit, 1)


def test_a_second_run_reuses_compiled_code(tmp_path):
    (tmp_path / "rows").write_text("1 0:1 3:20\n")
    line = [sys.executable, "-m", "jaxproc", "fm", "predict", FOLDER / "1/ranker.npz", tmp_path / "rows"]
    settings = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_EXPLAIN_CACHE_MISSES": "1"}
    settings.pop("JAX_COMPILATION_CACHE_DIR", None)
    first, second = (subprocess.run(line, env=settings, capture_output=True, text=True, check=True) for _ in range(2))
    assert first.stdout == second.stdout
    assert ["PERSISTENT COMPILATION CACHE MISS" in run.stderr for run in (first, second)] == [True, False]


@pytest.mark.parametrize(
    ("header", "row", "step"),
    [
        ("date,time", "%Y-%m-%d,%H:%M", "6h"),
        ("year,month,day", "%Y,%m,%d", "D"),
        ("month", "%Y%m", "MS"),
        ("at", "%Y-%m-%dT%H:%M%z", "D"),
    ],
)
def test_a_series_times_as_people_write_them(header, row, step, tmp_path):
    zone = "Europe/Berlin" if "%z" in row else None
    times = pd.date_range("2024-03-20", periods=20, freq=step, tz=zone)
    (tmp_path / "s.csv").write_text(f"{header},A,B\n" + "".join(f"{time:{row}},1,2.5\n" for time in times))
    frame, series = tables.read_series(tmp_path / "s.csv")
    assert series.timeline.rows(frame[series.layout.time]).tolist() == list(range(20))
    assert series.stations == ["A", "B"]
    assert (series.timeline.clock(np.arange(series.first, series.end)) == times.tz_localize(None)).all()


def test_a_frames_own_file_gives_the_frames_predictions(jaxproc_in):
    frame = pd.DataFrame(
        {"at": FRAME["at"].dt.tz_localize("Asia/Tokyo"), "land": FRAME.place.replace("Köln", "NA"), "on": Y > 0}
    )
    model = fm.FMRegressor(solver="als", rank=2, n_iter=3, random_state=0).fit(frame, Y)
    model.save("model")
    frame.to_csv("rows.csv")
    assert_close(
        np.array(json.loads(jaxproc_in("fm predict model rows.csv --json"))["prediction"]), model.predict(frame), 1e-6
    )
    assert (model.predict(frame.assign(at=frame["at"].dt.tz_convert("UTC"))) == model.predict(frame)).all()
    assert "from itself" in jaxproc_in("fm fit rows.csv --target on --columns ON at", 1)

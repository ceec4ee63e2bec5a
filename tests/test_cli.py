import json
import re

import numpy as np
import pytest

from jaxproc import hawkes
from jaxproc.cli import main
from tests.hawkes.data import simulated
from tests.helpers import assert_close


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
        ("t,size\n1,2\n2,big\n", ["--size", "size"], "size 'big' on line 3 is not a number"),
    ],
)
def test_bad_input_is_one_message(content, options, message, command):
    status, out, err = command(content, "--time", "t", *options)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


@pytest.mark.heavy
def test_the_demo_finds_what_it_planted(capsys):
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    assert float(re.search(r"true 1.5 +fitted (\S+)", out)[1]) == pytest.approx(1.5, rel=0.05)
    assert [float(error) < 0.35 for error in re.findall(r"held-out RMSE ([\d.]+)", out)] == [True, True]

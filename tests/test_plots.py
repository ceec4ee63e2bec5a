"""Each plot draws the model's own numbers on the axes that it is given, whatever the names hold."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxproc
from jaxproc import hawkes, plots
from tests.helpers import assert_close
from tests.models import FOLDER, FRAME, SERIES


def stored(kind):
    return jaxproc.load(FOLDER / "1" / f"{kind}.npz")


def drawn(plot, *arguments, **options):
    ax = Figure((3, 2), dpi=30).add_subplot()
    assert plot(*arguments, **options, ax=ax) is ax
    ax.figure.savefig(io.BytesIO(), format="raw")
    return ax


def test_plots_of_events():
    model = stored("hawkes")
    assert_close(drawn(plots.influence, model).images[0].get_array(), model.branching_matrix_, 0)
    assert (model.event_table()["time"] == FRAME["at"]).all()
    curve, ticks = drawn(plots.intensity, model, last=30).lines[:2]
    assert_close(curve.get_ydata(), model.intensity(curve.get_xdata())[:, 0], 1e-5)
    assert list(ticks.get_xdata()) == list(FRAME[-30:].query("place == @model.types_[0]")["at"])
    assert drawn(plots.residual_qq, model).lines[0].get_ydata()[0] == model.residuals().max()
    chains = drawn(plots.linked_events, model, top=4, names=FRAME.place)
    assert [len(line.get_xdata()) for line in chains.lines] == [3] * 4
    assert len(chains.patches) == 8


def test_maps():
    model = jaxproc.load(FOLDER / "3" / "hawkes-space.npz")
    mesh = drawn(plots.background_map, model).collections[0]
    assert_close(
        mesh.get_array()[70, 90],
        model.background_density([mesh.get_coordinates()[70:72, 90:92].mean((0, 1))[::-1]])[0],
        1e-3,
    )
    lines, table, links = drawn(plots.link_map, model, top=3).collections[0], model.event_table(), model.links(top=3)
    assert_close(np.array(lines.get_segments())[..., 0], table["x"][np.c_[links.parent, links.child]], 0)
    assert np.ptp(table["x"]) < 1, "longitudes run on across the date line"
    future = hawkes.ForecastMap(np.arange(3), np.arange(4), np.arange(12).reshape(2, 2, 3), 0.9, False)
    assert_close(drawn(plots.forecast_map, future).collections[0].get_array(), future.mean.T, 0)
    with pytest.raises(ValueError, match="has no places"):
        plots.link_map(stored("hawkes"))


def test_plots_of_predictions():
    y, shares = ["no", "yes", "no", "yes"], np.array([0.1, 0.2, 0.7, 0.9])
    assert (
        drawn(plots.roc, y, np.c_[1 - shares, shares], label="_a").get_legend().texts[0].get_text() == " _a, AUC 0.750"
    )
    assert_close(
        drawn(plots.calibration, y, shares, bins=2).lines[0].get_xydata(), np.array([[0.15, 0.5], [0.8, 0.5]]), 1e-9
    )
    assert drawn(plots.predicted_against_actual, [1, 2], [3, 4]).lines[0].get_xydata().tolist() == [[3, 1], [4, 2]]
    with pytest.raises(ValueError, match="needs two classes"):
        plots.roc([0, 1, 2], [0.1, 0.2, 0.3])

    model = stored("regressor")
    bars = drawn(plots.strongest_pairs, model, top=5).patches
    assert_close([bar.get_width() for bar in bars], [pair.effect for pair in model.strongest_pairs(5)], 1e-9)
    assert_close(drawn(plots.learning_curve, model).lines[0].get_ydata(), model.history_, 0)


def test_plots_of_forecasts():
    model = stored("forecaster")
    readings, forecast = drawn(plots.forecast, model, SERIES, station="$a_$").lines
    assert_close(
        (readings.get_ydata(), forecast.get_ydata()),
        (SERIES["$a_$"].values[-3:], model.predict(SERIES)["$a_$"].values),
        0,
    )
    backtest = model.backtest(SERIES)
    errors = {line.get_label(): line.get_ydata() for line in drawn(plots.error_by_lead, backtest, "mae").lines}
    assert_close(errors, backtest.by_lead["mae"], 0)
    assert list(drawn(plots.learning_curve, model).lines[0].get_xdata()) == [2]
    (arrows,) = drawn(plots.edges, model).collections
    assert list(arrows.X + arrows.U) == [179.5, 180.5, 181.5], "each ends at its station, across the date line"
    with pytest.raises(ValueError, match="no station 'Bonn'; choose one such as Köln"):
        plots.forecast(model, station="Bonn")

"""The loop and the splits that all three families' fits share."""

from itertools import count

import numpy as np
import pytest

from jaxproc._core.loop import FitLoop, Step
from jaxproc.tables import held_out_rows, held_out_steps


def run(losses, start=None, max_steps=None, **settings):
    """The numbers of the last step and of the best."""
    loop = FitLoop(start or Step(0, None), **settings)
    steps = (Step(number, None, loss) for number, loss in zip(count(loop.last.number + 1), losses))
    loop.run(steps, "test", False, max_steps)
    return loop.last.number, loop.best.number


@pytest.mark.parametrize(
    ("losses", "settings", "expected"),
    [
        ([3, 2, 4, 5, 1], {}, (5, 5)),
        ([3, 2, 4, 5, 1], {"patience": 2}, (4, 2)),
        ([3, 4, 2, 5, 1], {"patience": 2}, (5, 5)),
        ([3, None, None, None, 4, 2], {"patience": 2}, (6, 6)),
        ([3, np.nan, np.nan, 1], {"patience": 2}, (3, 1)),
        ([100, 99, 98, 50], {"patience": 2, "least_gain": 0.1}, (3, 1)),
        ([100, 99, 98, 50], {"patience": 2, "least_gain": 0.1, "keeps_small_gains": True}, (3, 3)),
        ([100, 94, 88, 82], {"patience": 2, "least_gain": 0.1}, (4, 3)),
        ([3, 2, 1], {"max_steps": 2}, (2, 2)),
    ],
)
def test_the_loop_stops_and_keeps_the_best(losses, settings, expected):
    assert run(losses, **settings) == expected


def test_a_warm_start_counts_on_and_must_beat_its_start():
    assert run([3, 2, 0.5], Step(10, None, 1.0), max_steps=2) == (12, 10)


def test_an_interrupted_loop_is_whole():
    def steps():
        yield from (Step(1, "good", 1.0), Step(2, "worse", 2.0))
        raise KeyboardInterrupt

    loop = FitLoop(Step(0, "start"))
    with pytest.raises(KeyboardInterrupt):
        loop.run(steps(), "test", False)
    assert (loop.best.state, loop.last.state) == ("good", "worse")


def test_each_class_gives_its_share_and_keeps_a_row():
    classes = np.repeat(["common", "rare", "single"], [100, 10, 1])
    chosen = held_out_rows(classes, 0.9, 0)
    assert [chosen[classes == name].sum() for name in np.unique(classes)] == [90, 9, 0]
    assert (chosen == held_out_rows(classes, 0.9, 0)).all()
    assert (chosen != held_out_rows(classes, 0.9, 1)).any()


def test_a_series_holds_out_at_least_one_horizon():
    assert [held_out_steps(101, fraction, 5) for fraction in (0, 0.01, 0.2)] == [0, 5, 20]
    assert [held_out_steps(steps, 0.07, 5, round_up=True) for steps in (100, 101)] == [7, 8]

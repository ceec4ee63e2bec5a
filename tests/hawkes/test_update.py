"""Events fed to `update` in pieces add up to the whole."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse import csr_array

from jaxproc import hawkes
from jaxproc.reference import hawkes as reference
from jaxproc.reference import triggering
from tests.hawkes.data import random_params, random_rows
from tests.helpers import assert_close

UNIX = 1.7e9


def columns(rows, where=np.s_[:]):
    return [None if rows[name] is None else rows[name][where] for name in ("times", "types", "marks", "sizes")]


def fed(params, state, rows, cuts):
    infos = []
    for first, stop in pairwise(cuts):
        state, info = hawkes.update(params, state, *columns(rows, np.s_[first:stop]))
        infos.append(info)
    return state, jax.tree.map(lambda *pieces: np.concatenate(pieces), *infos)


@pytest.mark.parametrize("width", [0, 4])
def test_pieces_add_up_at_unix_times(rng, width):
    rows, params = random_rows(rng, width=width, origin=UNIX), random_params(rng, components=(2,))
    rows["times"][35] = rows["times"][34]  # a tie across two pieces
    exact = reference.as_events(**rows)
    state = hawkes.update_init(params, UNIX, mark_moment=reference.mark_measure(exact)[1] if width else None)
    state, info = fed(params, state, rows, [0, 35, 70])
    assert_close(info.intensity, reference.intensities(params, exact), 1e-4)
    times = rows["times"][-1] + np.array([0, 0.25, 3])
    assert_close(hawkes.intensity_after(params, state, times), reference.intensity_at(params, exact, times), 1e-4)
    total = info.log_likelihood.sum() + hawkes.advance(params, state, rows["end"])[1]
    assert_close(total, reference.log_likelihood(params, exact), 2e-5)


def test_each_increment_with_a_decay_for_each_pair_one_event_at_a_time(rng):
    rows, params = random_rows(rng, width=0), random_params(rng)._replace(decay=rng.uniform(0.1, 5, (3, 3)))
    times, types, _, sizes = columns(rows)
    start = hawkes.update_init(params, 0.0)

    def step(state, event):
        return hawkes.update(params, state, event[0], event[1], sizes=event[2])

    _, info = jax.lax.scan(step, start, (hawkes.exact_times(times), types, sizes))
    assert_close(
        info.log_likelihood, triggering.increments(triggering.PerPair(*params), reference.as_events(**rows)), 2e-5
    )


def test_a_batch_has_the_gradient_of_the_log_likelihood(rng):
    rows, params = random_rows(rng, size=200, width=0), random_params(rng)

    def total(params):
        state, info = hawkes.update(params, hawkes.update_init(params, 0.0), *columns(rows))
        return info.log_likelihood.sum() + hawkes.advance(params, state, rows["end"])[1]

    whole = jax.value_and_grad(hawkes.log_likelihood)(params, hawkes.as_events(**rows))
    assert_close(jax.jit(jax.value_and_grad(total))(params), whole, 1e-4)
    assert_close(total(params), whole[0], 2e-5)


def test_a_state_starts_from_one_sequence_of_a_history(rng):
    rows, params = random_rows(rng, origin=UNIX), random_params(rng, components=(2,))
    cut = rows["times"][35] = rows["times"][34]
    times, types, marks, sizes = (np.concatenate([column[:35]] * 2) for column in columns(rows))
    times[:35] -= 0.25
    windows = {"sequences": np.repeat([0, 1], 35), "start": UNIX, "end": cut, "n_types": 3}
    history = hawkes.as_events(times, types, csr_array(marks), sizes=sizes, **windows)
    _, info = fed(params, hawkes.update_init(params, cut, history, sequence=1), rows, [35, 70])
    assert_close(info.intensity, reference.intensities(params, reference.as_events(**rows))[35:], 1e-4)


def test_a_baseline_that_varies_under_vmap():
    params, times = hawkes.Params(np.zeros((1, 2)), 0.0, 1.0), jnp.array([1.0, 2.0, 4.0])

    def total(slope):
        background = jnp.diff(slope * times**2 / 2, prepend=0)
        state, info = hawkes.update(params, start, times, baseline=slope * times, background=background)
        return info.log_likelihood.sum() + hawkes.advance(params, state, 5, background=slope * 4.5)[1]

    start, slopes = hawkes.update_init(params, 0), np.array([1.0, 3.0])
    assert_close(jax.jit(jax.vmap(total))(slopes), np.log(8 * slopes**3) - 12.5 * slopes, 1e-6)
    with pytest.raises(ValueError, match="baseline has cells"):
        hawkes.update(params, start, times)
    with pytest.raises(ValueError, match="go together"):
        hawkes.update(params, start, times, baseline=times)


def test_padding_and_bad_events_leave_the_state_sound():
    params = hawkes.Params(1.0, 0.5, 2.0)
    start, mask = hawkes.update_init(params, 0.0), np.arange(6) != 1
    state, info = hawkes.update(params, start, [1, 9, 0.5, np.nan, 1.5, 2], [0, 0, 0, 0, 7, 0], mask=mask)
    clean, expected = hawkes.update(params, start, [1.0, 2, 0, 0, 0, 0], [0] * 6, mask=np.arange(6) < 2)
    assert_close(state, clean, 1e-6)
    assert_close(info.log_likelihood[np.array([0, 5, 1])], expected.log_likelihood[:3], 1e-6)
    assert np.isnan(info.log_likelihood[2:5]).all()
    assert np.isnan(hawkes.intensity_after(params, state, 1.0)).all()
    same, term = hawkes.advance(params, state, 1.0)
    assert np.isnan(term)
    assert_close(same, state, 0)
    assert hawkes.update(params, state, [])[1].intensity.shape == (0,)


def test_what_it_cannot_carry_is_refused(rng):
    params = random_params(rng)
    state = hawkes.update_init(params, 0.0)
    for message, call in {
        "free-form": lambda: hawkes.update_init(params._replace(decay=hawkes.Histogram([0, 1])), 0.0),
        "places": lambda: hawkes.update_init(hawkes.SpaceTimeParams(*params, 1.0, 1.0), 0.0),
        "give each event's": lambda: hawkes.update(params, state, 1.0),
        "mark_moment": lambda: hawkes.update(params, state, 1.0, 0, [1.0, 2.0]),
        "has 1 exponentials": lambda: hawkes.update(random_params(rng, components=(2,)), state, 1.0, 0),
        "sizes has shape": lambda: hawkes.update(params, state, 1.0, 0, sizes=[1.0, 2.0]),
        "must be numbers": lambda: hawkes.update(params, state, np.datetime64("2024-01-01"), 0),
        "dense marks": lambda: hawkes.update(params, state, [1.0], [0], csr_array([[1.0]])),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()

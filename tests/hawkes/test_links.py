import numpy as np
import pytest
from hypothesis import given
from scipy.sparse import csr_array

from jaxproc import hawkes
from jaxproc.reference import hawkes as reference
from tests.hawkes.data import random_params, random_rows, simulated
from tests.helpers import assert_close, generators


@pytest.mark.parametrize(("marks", "components"), [("none", ()), ("dense", (2,)), ("sparse", ())])
@given(rng=generators)
def test_links_are_the_largest_responsibilities(marks, components, rng):
    rows, params = random_rows(rng, 330, width=0 if marks == "none" else 20), random_params(rng, components=components)
    rows["sizes"][rng.integers(100)] = 300  # a strong parent far back, which a fixed band would miss
    shares = reference.responsibilities(params, reference.as_events(**rows))
    events = hawkes.as_events(**rows | ({"marks": csr_array(rows["marks"])} if marks == "sparse" else {}))
    assert_close(hawkes.background_probabilities(params, events), np.diag(shares), 1e-5)
    np.fill_diagonal(shares, 0)
    best, by_event = hawkes.top_links(params, events, 500), hawkes.top_parents(params, events, 3)
    assert_close(best.probability, np.sort(shares, None)[:-501:-1], 1e-5)
    assert_close(by_event.probability, np.sort(shares)[:, :-4:-1], 1e-5)
    for child, parent, probability in (best, by_event):
        assert_close(probability, np.where(child < 0, 0, shares[child, parent]), 1e-5)


def test_links_stay_within_sequences(rng):
    events, params = (
        hawkes.concatenate([hawkes.as_events(**random_rows(rng, 100)) for _ in range(3)]),
        random_params(rng),
    )
    shares = np.tril(hawkes.responsibilities(params, events), -1)
    child, parent, probability = hawkes.top_links(params, events, 2000)
    assert_close(probability, np.sort(shares, None)[:-2001:-1], 1e-5)
    assert (child // 100 == parent // 100).all()


def test_results_are_in_the_callers_rows(rng):
    rows = simulated()
    order = rng.permutation(len(rows["times"]))
    rows |= {"times": rows["times"][order], "types": rows["types"][order]}
    model = hawkes.HawkesProcess(1.5).fit(hawkes.as_events(**rows))
    exact = reference.as_events(**rows)
    shares = reference.responsibilities(model.params_, exact)
    assert_close(model.background_probabilities(), np.diag(shares), 1e-5)
    np.fill_diagonal(shares, 0)
    child, parent, probability = model.links(top=50)
    assert_close((probability, probability), (shares[child, parent], np.sort(shares, None)[:-51:-1]), 1e-5)
    _, parents, probability = model.parents()
    assert_close(probability[:, 0], shares.max(1), 1e-5)

    expected = np.arange(len(order))
    for row in np.argsort(rows["times"]):
        expected[row] = expected[parents[row, 0]] if shares[row].max() >= 0.4 else row
    assert (model.groups(threshold=0.4) == expected).all()
    assert np.bincount(expected).max() > 2

    in_time_order = reference.as_events(**simulated())
    assert_close(model.residuals(), reference.residuals(model.params_, in_time_order)[order], 1e-5)
    assert_close(model.intensity([5.0, 300.0]), reference.intensity_at(model.params_, exact, [5.0, 300.0]), 1e-4)


def test_asking_for_more_links_than_exist():
    model = hawkes.HawkesProcess(1.0, adjacency=0.5).fit([3.0, 1.0, 1.0], start=0, end=4)
    assert sorted(zip(*model.links(top=10**9)[:2], strict=True)) == [(0, 1), (0, 2)]
    assert model.parents(top=3).parent[1].tolist() == [-1, -1, -1]

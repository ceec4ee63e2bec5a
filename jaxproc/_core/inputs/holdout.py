"""Every way in which rows are held out: for early stopping, and for the scores that a command reports."""

import math

import numpy as np


def held_out_rows(classes: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Choose a random part of each class. A class always keeps a row to learn from.

    Args:
        classes: (n,) labels. Equal labels give a plain random split.
        fraction: The part to hold out, from 0 and below 1. It is rounded down in each class.
        seed: Of the random numbers.

    Returns:
        (n,) booleans, True for the rows held out.
    """
    shuffled, chosen = np.random.default_rng(seed).permutation(len(classes)), np.zeros(len(classes), bool)
    for label in np.unique(classes):
        rows = shuffled[classes[shuffled] == label]
        chosen[rows[: int(fraction * len(rows))]] = True
    return chosen


def held_out_steps(n_steps: int, fraction: float, horizon: int, round_up: bool = False) -> int:
    """Count the last steps of a series to hold out.

    Args:
        n_steps: The length of the series.
        fraction: The part to hold out.
        horizon: At least so many steps are held out, so that one forecast can be scored, unless `fraction` is 0.
        round_up: Round the count up, and not to the nearest.

    Returns:
        The number of steps.
    """
    count = math.ceil(fraction * n_steps - 1e-9) if round_up else round(fraction * n_steps)
    return max(count, horizon) if fraction else 0


def held_out_across(y: np.ndarray, rows: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A mask of some of the `rows`, spread evenly over the range of y."""
    order = rows[np.lexsort((np.random.default_rng(seed).random(len(rows)), y[rows]))]
    chosen = np.zeros(len(y), bool)
    chosen[order] = np.diff(np.floor(np.arange(len(rows) + 1) * fraction + 0.5)) > 0
    return chosen


def held_out_pairs(n_pairs: int, fraction: float, seed: int) -> np.ndarray:
    """A mask of a random part of the pairs, rounded up."""
    return np.random.default_rng(seed).permutation(n_pairs) < fraction * n_pairs

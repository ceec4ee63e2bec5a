"""tick, intensify and GConvGRU, whose newest releases do not run on Python 3.15.

This file runs as a program in their own environment, so it keeps to Python 3.12 and imports nothing of jaxproc's.
It reads pickled requests on standard input, and answers each on standard output.
"""

import pickle
import sys
from collections.abc import Callable
from unittest.mock import MagicMock

import numpy as np
from intensify import ExponentialKernel, MLEInference, MultivariateHawkes, UnivariateHawkes
from intensify.core.simulation import branching_simulation, branching_simulation_multivariate
from scipy.optimize import minimize
from tick.hawkes import HawkesEM, ModelHawkesExpKernLogLik


def tick_fit(decay: float, times: list[np.ndarray], end: float) -> Callable[[], float]:
    (baseline, adjacency), n_events = _start(times, end), sum(map(len, times))

    def fit() -> float:
        model = ModelHawkesExpKernLogLik(decay, n_threads=2).fit(times, end_times=end)
        start = np.r_[baseline, adjacency.ravel()]
        best = minimize(model.loss_and_grad, start, jac=True, bounds=[(1e-10, None)] * len(start), method="L-BFGS-B")
        return -best.fun * n_events - len(times) * end

    return fit


def tick_histogram_fit(edges: np.ndarray, times: list[np.ndarray], end: float) -> Callable[[], float]:
    """HawkesEM on equal bins, with its own defaults for when to stop. Its ℓ is worked out once, and is not timed."""
    baseline, adjacency = _start(times, end)
    heights = np.repeat(adjacency[..., None] / edges[-1], len(edges) - 1, 2)

    def fit() -> HawkesEM:
        model = HawkesEM(float(edges[-1]), len(edges) - 1, n_threads=2)
        model.fit(times, end_times=end, baseline_start=baseline, kernel_start=heights)
        return model

    model, reached = fit(), 0.0
    for children, rate, row in zip(times, model.baseline, model.kernel, strict=True):
        rates = np.full(len(children), rate)
        for parents, kernel in zip(times, row, strict=True):
            rates -= np.diff(np.searchsorted(parents, children[:, None] - edges)) @ kernel
            reached -= np.diff(np.minimum(edges, end - parents[:, None])).sum(0) @ kernel
        reached += np.log(rates).sum() - rate * end
    return lambda: fit() and reached


def intensify_fit(decay: float, times: list[np.ndarray], end: float) -> Callable[[], float]:
    start, events = _start(times, end), times[0] if len(times) == 1 else times
    return lambda: MLEInference(tol=1e-10).fit(_process(*start, decay), events, end, fit_decay=False).log_likelihood


def intensify_simulation(baseline: np.ndarray, adjacency: np.ndarray, decay: float, end: float) -> Callable[[], int]:
    process = _process(baseline, adjacency, decay)
    if len(baseline) == 1:
        return lambda: len(branching_simulation(process, end, 1))
    return lambda: sum(map(len, branching_simulation_multivariate(process, end, 1)))


def gconvgru_step(
    x: np.ndarray, y: np.ndarray, source: np.ndarray, weight: np.ndarray, hidden_size: int
) -> Callable[[], float]:
    import torch

    # Only other models need TorchScript, which PyTorch no longer has, and the compiled torch_sparse.
    torch.jit.script = lambda cls: cls
    import torch_geometric  # noqa: F401  # it must load first, and not see the stand-in

    sys.modules.setdefault("torch_sparse", MagicMock())
    from torch_geometric_temporal.nn.recurrent import GConvGRU

    cell = GConvGRU(x.shape[-1], hidden_size, K=2)
    batch, steps, nodes, features = x.shape
    ends = np.stack([source.ravel(), np.arange(nodes).repeat(source.shape[1])])
    edges = torch.tensor(np.hstack([ends + copy * nodes for copy in range(batch)]))
    weights = torch.tensor(np.tile(weight.ravel(), batch))
    inputs, targets = (
        torch.tensor(x.swapaxes(0, 1).reshape(steps, -1, features)),
        torch.tensor(y.reshape(batch * nodes, -1)),
    )
    head = torch.nn.Linear(hidden_size, y.shape[-1])
    optimiser = torch.optim.Adam([*cell.parameters(), *head.parameters()], 1e-3)

    def step() -> float:
        optimiser.zero_grad()
        hidden = None
        for now in inputs:
            hidden = cell(now, edges, weights, hidden)
        loss = ((head(hidden) - targets) ** 2).mean()
        loss.backward()
        optimiser.step()
        return float(loss.detach())

    return step


def _process(baseline: np.ndarray, adjacency: np.ndarray, decay: float) -> UnivariateHawkes | MultivariateHawkes:
    kernels = [[ExponentialKernel(max(entry, 1e-12), decay) for entry in row] for row in adjacency]  # it refuses 0
    if len(kernels) == 1:
        return UnivariateHawkes(baseline[0], kernels[0][0])
    return MultivariateHawkes(len(kernels), baseline, kernels)


def _start(times: list[np.ndarray], end: float) -> tuple[np.ndarray, np.ndarray]:
    """Half of the events are background, as in jaxproc's own start."""
    n_types = len(times)
    return np.array(list(map(len, times))) / end / 2, np.full((n_types, n_types), 0.5 / n_types)


def _serve() -> None:
    """A request with arguments prepares the job of that name, and one without runs it."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    jobs = {}
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        name, arguments = pickle.load(sys.stdin.buffer)
        if arguments:
            jobs[name] = globals()[name](*arguments)
        pickle.dump(None if arguments else float(jobs[name]()), answers)
        answers.flush()


if __name__ == "__main__":
    _serve()

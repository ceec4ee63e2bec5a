"""PyTorch Geometric Temporal's GConvGRU, used in its fastest way: order 2, on disjoint copies of the graph."""

import sys
import warnings
from collections.abc import Callable
from typing import Any
from unittest.mock import MagicMock

import numpy as np

from benchmarks.measure import installed


def training_step(x: np.ndarray, y: np.ndarray, graph: Any, hidden_size: int) -> dict[str, Callable[[], Any]]:
    """One step of Adam on the squared error of a linear head on the last state. It returns the loss before it."""
    if not installed("torch_geometric_temporal"):
        return {}
    with warnings.catch_warnings(action="ignore"):
        import torch
        import torch_geometric  # noqa: F401

        # Only its other models use this compiled package. PyTorch Geometric must not see the stand-in.
        sys.modules.setdefault("torch_sparse", MagicMock())
        from torch_geometric_temporal.nn.recurrent import GConvGRU

    batch, steps, nodes, features = x.shape
    source, weight = np.asarray(graph.source), np.asarray(graph.weight)
    ends = np.stack([source.ravel(), np.arange(nodes).repeat(source.shape[1])])
    edges = torch.tensor(np.hstack([ends + copy * nodes for copy in range(batch)]))
    weights = torch.tensor(np.tile(weight.ravel(), batch))
    inputs, targets = (
        torch.tensor(x.swapaxes(0, 1).reshape(steps, -1, features)),
        torch.tensor(y.reshape(batch * nodes, -1)),
    )
    cell, head = GConvGRU(features, hidden_size, K=2), torch.nn.Linear(hidden_size, y.shape[-1])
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

    return {"GConvGRU": step}

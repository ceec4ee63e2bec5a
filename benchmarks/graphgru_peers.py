"""Graph GRUs in PyTorch."""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy import torch

from benchmarks.measure import installed
from benchmarks.older_python import has_older_python, older_peer
from jaxproc.graphgru import Neighbours

type Rivals = dict[str, Callable[[], float]]


def training_step(x: np.ndarray, y: np.ndarray, graph: Neighbours, hidden_size: int) -> Rivals:
    """One step of Adam on the squared error of a linear head on the last state. It returns the loss before it.

    The cell is PyTorch Geometric Temporal's GConvGRU, in its fastest form: order 2, on disjoint copies of the graph.
    """
    arguments = x, y, np.asarray(graph.source), np.asarray(graph.weight), hidden_size
    return {"GConvGRU": older_peer("gconvgru_step", *arguments)} if has_older_python() else {}


def compiled_cell(weights: Any, x: np.ndarray, y: np.ndarray, bfloat16: bool) -> Rivals:
    """jaxproc's own cell on a learned dense graph, under `torch.compile`. It returns the loss before Adam's step."""
    if not installed("torch"):
        return {}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_float32_matmul_precision("high")  # JAX's default product
    cell, logits, head = weights
    params = [torch.tensor(np.asarray(array), device=device, requires_grad=True) for array in (*cell, logits, head)]
    inputs, targets = (
        torch.tensor(array, device=device).contiguous() for array in (x.transpose(1, 2, 0, 3), y.swapaxes(0, 1))
    )
    optimiser = torch.optim.Adam(params, 1e-3, fused=True)

    @torch.compile
    def update(hidden: Any, now: Any, graph: Any, from_input: Any, from_hidden: Any, bias: Any) -> Any:
        features = torch.cat([now, hidden], -1)
        message = (graph @ features.flatten(1)).view(features.shape)
        from_x, from_h = (
            (torch.cat([now, message], -1) @ from_input + bias).chunk(3, -1),
            (hidden @ from_hidden).chunk(3, -1),
        )
        candidate = torch.tanh(from_x[2] + torch.sigmoid(from_x[0] + from_h[0]) * from_h[2])
        return candidate + torch.sigmoid(from_x[1] + from_h[1]) * (hidden - candidate)

    def step() -> float:
        optimiser.zero_grad()
        dtype = torch.bfloat16 if bfloat16 else torch.float32
        shared = [array.to(dtype) for array in (params[4].softmax(-1), torch.cat(params[:2]), params[2], params[3])]
        hidden = torch.zeros((*inputs.shape[1:3], len(head)), dtype=dtype, device=device, requires_grad=True)
        for now in inputs.to(dtype):
            hidden = update(hidden, now, *shared)
        loss = ((hidden.float() @ params[5] - targets) ** 2).mean()
        loss.backward()
        optimiser.step()
        return float(loss.detach())

    return {"torch.compile": step}

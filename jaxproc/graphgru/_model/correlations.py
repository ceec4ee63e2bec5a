"""Where learned edges start: lagged partial correlations between the stations. NumPy, on the host.

A series has too few rows to teach nodes² free weights by gradient steps, which fit noise long before they find the
links. So the edges start from how well each station's reading predicts each other's next one:

    partial[v,u] = corr(x[t+1,v], x[t,u] | x[t,v])
"""

import numpy as np

from jaxproc.graphgru._model.distances import distance_penalty


def lagged_logits(anomalies: np.ndarray, sources: np.ndarray, coords: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """[target, source]: logits from the lagged partial correlation, and the correlation at lag 0."""
    now, then = (rows.swapaxes(1, 2).reshape(-1, anomalies.shape[1]) for rows in (anomalies[:-1], anomalies[1:]))
    correlation, lagged = (targets.T @ now[:, sources] / len(now) for targets in (now, then))
    autocorrelation = np.mean(now * then, 0)[:, None]
    unexplained = np.maximum((1 - autocorrelation**2) * (1 - correlation**2), 1e-3)
    logits = as_logits((lagged - autocorrelation * correlation) / np.sqrt(unexplained))
    if coords is not None:  # a far station's correlation is more likely chance
        logits -= distance_penalty(coords, sources)
    return logits, correlation


def as_logits(scores: np.ndarray) -> np.ndarray:
    """Scaled so that under a softmax, each row's best entry weighs as much as a whole row of median ones."""
    best = scores.max(1, keepdims=True)
    return np.log(scores.shape[1]) * (scores - best) / np.maximum(best - np.median(scores, 1, keepdims=True), 1e-3)

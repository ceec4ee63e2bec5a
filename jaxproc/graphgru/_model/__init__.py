"""The equations: the cell, its graphs and kinds of edges, the Flax layer, and the forecasting network."""

"""Training steps for the forecasting network, and the shrinkage of its correction."""

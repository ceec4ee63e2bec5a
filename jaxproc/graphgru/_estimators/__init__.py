"""`Forecaster`, with its fit, its backtest and its file."""

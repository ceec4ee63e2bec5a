"""Padding, chunks and sums by id: array operations that stay fast and accurate over millions of rows."""

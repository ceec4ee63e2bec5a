"""Each kernel beside the NumPy reference and any installed peer. Run `python -m benchmarks --help`."""

"""One fit on several devices and processes."""

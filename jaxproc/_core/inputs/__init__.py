"""Reading and checking what users pass, on the host."""

"""From matrices and frames to the kernels' pytrees, checked and laid out on the host."""

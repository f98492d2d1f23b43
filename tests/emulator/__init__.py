"""A GPU made of fibers, which runs the real kernels and launch code where there is no GPU."""

"""The core operations as CUDA kernels."""

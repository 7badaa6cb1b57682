"""This is the back end for MLPs and board networks on a CPU, which runs numba kernels on flat buffers."""

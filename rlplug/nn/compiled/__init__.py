"""The back end for MLPs on a CPU: numba kernels on flat buffers."""

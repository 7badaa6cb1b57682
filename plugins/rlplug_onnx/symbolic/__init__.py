"""Arrays that record what NumPy does to them as an ONNX graph. Nothing here knows of agents."""

# Each of these adds its part of NumPy to the table that `Traced` looks functions up in.
from rlplug_onnx.symbolic import elementwise, indexing, products, reductions, scalars, searching  # noqa: F401

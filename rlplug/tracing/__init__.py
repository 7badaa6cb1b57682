"""The core's own share of a policy in plain NumPy, for a plugin that records policies as graphs.

In training, networks, coders and masks run as kernels or fill buffers, which no symbolic array can pass through.
"""

from rlplug.spaces.leaves import assemble, leaves
from rlplug.tracing.episodes import rollout
from rlplug.tracing.graph import Graph, Rows
from rlplug.tracing.masks import mask_sizes
from rlplug.tracing.observations import traced_key
from rlplug.tracing.step import has_traced_act, input_space, traced_step

__all__ = [
    "Graph",
    "Rows",
    "assemble",
    "has_traced_act",
    "input_space",
    "leaves",
    "mask_sizes",
    "rollout",
    "traced_key",
    "traced_step",
]

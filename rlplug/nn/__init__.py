"""These are the parts of a deep agent: networks, target networks, their optimiser, and buffers of experience."""

from rlplug.nn.agent import DeepAgent
from rlplug.nn.experience.batches import Batch
from rlplug.nn.experience.hindsight import HindsightOptions
from rlplug.nn.experience.replay import Replay
from rlplug.nn.experience.rollout import Rollout
from rlplug.nn.inputs import Inputs
from rlplug.nn.lessons import Lessons
from rlplug.nn.network import Network, Target
from rlplug.nn.optimiser import Optimiser, Parameter
from rlplug.nn.options import NetworkOptions
from rlplug.nn.rewards import RewardScale
from rlplug.spaces.normalizer import Normalizer

__all__ = [
    "Batch",
    "DeepAgent",
    "HindsightOptions",
    "Inputs",
    "Lessons",
    "Network",
    "NetworkOptions",
    "Normalizer",
    "Optimiser",
    "Parameter",
    "Replay",
    "RewardScale",
    "Rollout",
    "Target",
]

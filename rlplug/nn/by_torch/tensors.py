"""Named tensors to a checkpoint's arrays, and back."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rlplug.nn.layers import Weights, saved_like


def as_arrays(tensors: Mapping[str, Tensor]) -> Weights:
    return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


def fill(tensors: Mapping[str, Tensor], saved: Weights) -> None:
    for name, tensor in tensors.items():
        tensor.copy_(torch.tensor(saved_like(saved, name, tuple(tensor.shape))))

"""Writes a trained policy as an ONNX graph, by running its NumPy code on symbolic arrays."""

from rlplug import Offer, hookimpl


@hookimpl
def rlplug_commands() -> dict[str, Offer]:
    summary = "Write a run's policy as an ONNX file, which runs without rlplug."
    requires = {"onnx": "onnx", "onnxruntime": "onnxruntime"}
    return {"export": Offer("rlplug_onnx.exporter:export", summary, requires)}

"""Derives an agent's options from its algorithm's constructor, and turns them back into arguments."""

import annotationlib
import ast
import inspect
import re
import typing
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common import buffers, noise, torch_layers
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from rlplug import Agent, CopyOptions, Count, Options, RlplugError, Schedule

MAX_WEIGHTS, MAX_WIDTH = 200_000_000, 8192
_NOT_OPTIONS = {"self", "policy", "env", "seed", "gamma", "verbose", "tensorboard_log", "action_noise"}
EPSILON_OPTIONS = ("exploration_fraction", "exploration_initial_eps", "exploration_final_eps")
_POSITIVE = {"batch_size", "buffer_size", "n_steps", "n_epochs", "target_update_interval", "policy_delay"}
_FRACTIONS = {"tau", "gae_lambda", *EPSILON_OPTIONS}


def _classes(module: Any, base: type) -> dict[str, type]:
    return {
        name: cls for name, cls in vars(module).items() if isinstance(cls, type) and issubclass(cls, base)
    }


_BY_NAME = {
    "activation_fn": _classes(torch.nn.modules.activation, torch.nn.Module),
    "optimizer_class": {**_classes(torch.optim, torch.optim.Optimizer), "RMSpropTFLike": RMSpropTFLike},
    "features_extractor_class": _classes(torch_layers, torch_layers.BaseFeaturesExtractor),
    "replay_buffer_class": {**_classes(buffers, buffers.ReplayBuffer), "HerReplayBuffer": HerReplayBuffer},
}
# A preset's keys that describe the run, and not the agent.
_RUN_SETTINGS = {
    "n_timesteps": "Give it as steps, beside env and agent",
    "env_wrapper": "List those wrappers under wrappers, beside env and agent",
    "frame_stack": "Add {name: FrameStackObservation, stack_size: N} to wrappers, beside env and agent",
    "env_kwargs": "Give those options under env",
}


def class_named(option: str, name: Any) -> Any:
    if not isinstance(name, str):
        return name
    for known, cls in _BY_NAME[option].items():
        if known.lower() == name.rpartition(".")[2].lower():
            return cls
    raise ValueError(f"{option} {name!r} is not known. Choose from: {', '.join(sorted(_BY_NAME[option]))}")


def _name_of(option: str, given: Any) -> Any:
    """Return the name of a known class, so that the config can be stored. Any other class stays as it is."""
    cls = class_named(option, given)
    return cls.__name__ if cls in _BY_NAME[option].values() else cls


def _replay_class(given: Any) -> Any:
    if not (given is None or isinstance(given, str | type)):
        raise ValueError("should be the name of a class, such as HerReplayBuffer")
    return _name_of("replay_buffer_class", given)


def _by_name(given: dict[str, Any] | None) -> dict[str, Any] | None:
    """Check the names, and give one to each of the known classes, so that the config can be stored."""
    named = dict(given or {})
    if huge := [key for key, value in named.items() if isinstance(value, int) and value > MAX_WIDTH]:
        raise ValueError(f"{huge[0]} is past the limit of {MAX_WIDTH:,}")
    layers = named.get("net_arch") or []
    # Older presets have it so.
    if isinstance(layers, list) and len(layers) == 1 and isinstance(layers[0], dict):
        layers = named["net_arch"] = layers[0]
    for sizes in layers.values() if isinstance(layers, dict) else [layers]:
        if not (isinstance(sizes, list) and all(isinstance(size, int) and size > 0 for size in sizes)):
            raise ValueError("net_arch should be a list of layer sizes, or a mapping of such lists")
        if sum(a * b for a, b in pairwise([64, *sizes, 64])) > MAX_WEIGHTS:
            raise ValueError(f"net_arch is past the limit of {MAX_WEIGHTS:,} weights")
    for option in _BY_NAME.keys() & named.keys():
        named[option] = _name_of(option, named[option])
    return named or None


def _zoo_mapping(given: Any) -> Any:
    """Read RL Zoo's text such as `dict(activation_fn=nn.ReLU)` without running it. A class becomes its name."""
    if not isinstance(given, str):
        return given
    try:
        # A preset may spread one value over several lines.
        return _literal(ast.parse(f"({given}\n)", mode="eval").body)
    except SyntaxError, RecursionError, MemoryError, TypeError:
        raise ValueError("should be a mapping, or one in Python's notation such as dict(a=1)") from None


def _literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=None | bool() | int() | float() | str() as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item) for item in items]
        case ast.Dict(keys=keys, values=values) if all(keys):
            return {_literal(key): _literal(item) for key, item in zip(keys, values)}
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=named) if all(item.arg for item in named):
            return {item.arg: _literal(item.value) for item in named}
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name() | ast.Attribute() as owner, attr=name):
            return f"{_literal(owner)}.{name}"
    shown = ast.unparse(node) if node else ""
    raise ValueError(f"should hold only values and the names of classes, not code such as {shown:.60}")


def _zoo_schedule(given: Any) -> Any:
    is_zoo = isinstance(given, str) and given.startswith("lin_")
    return {"start": given.removeprefix("lin_"), "end": 0} if is_zoo else given


_Schedule = Annotated[Schedule, BeforeValidator(_zoo_schedule)]
_Positive = Annotated[Count, Field(ge=1)]
_PolicyKwargs = Annotated[dict[str, Any] | None, BeforeValidator(_zoo_mapping), AfterValidator(_by_name)]
_Kwargs = Annotated[dict[str, Any] | None, BeforeValidator(_zoo_mapping)]
_ReplayClass = Annotated[Any, AfterValidator(_replay_class)]


class Normalize(Options):
    """The options of SB3's VecNormalize."""

    norm_obs: bool = True
    norm_reward: bool = True
    clip_obs: float = Field(default=10.0, gt=0)
    clip_reward: float = Field(default=10.0, gt=0)


class CommonOptions(CopyOptions, Agent.Config):
    """The options that every SB3 agent takes beside its constructor's arguments."""

    policy: str | None = Field(None, description="The policy's name in SB3. By default it follows the space.")
    normalize: Annotated[bool | Normalize, BeforeValidator(_zoo_mapping)] = Field(
        False, description="Normalise observations and rewards as they come."
    )

    @model_validator(mode="before")
    @classmethod
    def _only_the_agents_keys(cls, given: Any) -> Any:
        for key, advice in _RUN_SETTINGS.items():
            if isinstance(given, dict) and key in given and key not in cls.model_fields:
                raise ValueError(f"{key} is not an option of the agent. {advice}")
        return given

    @model_validator(mode="before")
    @classmethod
    def _null_epsilon_is_the_default(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if not (key in EPSILON_OPTIONS and value is None)}


def constructor_parameters(cls: type) -> dict[str, inspect.Parameter]:
    """Return the constructor's parameters, and those of its bases for as long as `**kwargs` is passed on."""
    found: dict[str, inspect.Parameter] = {}
    for base in cls.__mro__:
        if "__init__" in vars(base) and base is not object:
            parameters = inspect.signature(
                vars(base)["__init__"], annotation_format=annotationlib.Format.FORWARDREF
            ).parameters.values()
            found = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)} | found
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return found


def _annotation(parameter: inspect.Parameter) -> Any:
    name, declared = parameter.name, parameter.annotation
    if declared is parameter.empty or isinstance(declared, str | annotationlib.ForwardRef):
        declared = Any if parameter.default is None else type(parameter.default)
    arms = typing.get_args(declared) if typing.get_origin(declared) not in (dict, list, tuple) else ()
    if name == "policy_kwargs":
        return _PolicyKwargs
    if name == "replay_buffer_class":
        return _ReplayClass
    if name.endswith("_buffer_kwargs"):
        return _Kwargs
    if name == "train_freq" and arms:
        return _Positive | tuple[_Positive, Literal["step", "episode"]]
    if name == "device":
        return Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")]
    if any(typing.get_origin(arm) is Callable for arm in arms):
        return _Schedule | None if type(None) in arms else _Schedule
    if declared is int:
        return _Positive if name in _POSITIVE else Count
    if name in _FRACTIONS:
        return Annotated[float, Field(ge=0, le=1)]
    if str in arms and float in arms:  # "auto" or a number, which may be quoted
        return Annotated[float | str, Field(union_mode="left_to_right")]
    return declared


def config_for(algorithm: type) -> type[CommonOptions]:
    documentation = "\n".join(inspect.cleandoc(base.__doc__ or "") for base in reversed(algorithm.__mro__))
    meanings = dict(re.findall(r"^:param (\w+): (.*(?:\n +.*)*)", documentation, re.MULTILINE))
    parameters = constructor_parameters(algorithm)
    fields: dict[str, Any] = {}
    for name, parameter in parameters.items():
        if name in _NOT_OPTIONS or name.startswith("_") or (name.endswith("_class") and name not in _BY_NAME):
            continue
        meaning = " ".join(meanings.get(name, "").replace("``", "").split())
        annotation, default = _annotation(parameter), parameter.default
        fields[name] = annotation, Field(... if default is parameter.empty else default, description=meaning)
    if "exploration_initial_eps" in parameters:
        meaning = "A cap on epsilon. It is 0.1 in a run with init, unless exploration_initial_eps is given."
        fields["exploration_max_eps"] = float, Field(1.0, ge=0, le=1, description=meaning)
    if "action_noise" in parameters:
        kinds = Literal["normal", "ornstein-uhlenbeck"] | None
        fields["noise_type"] = kinds, Field(None, description="Noise to add to actions in training.")
        fields["noise_std"] = float, Field(0.1, ge=0, description="Its standard deviation.")
    return create_model(f"{algorithm.__name__}Options", __base__=CommonOptions, **fields)


def constructor_arguments(config: Any, budget: int, action_shape: Any) -> dict[str, Any]:
    arguments: dict[str, Any] = {"gamma": config.gamma}
    for name, value in config:
        if isinstance(value, Schedule):
            value = value.start if value.start == value.end else _by_progress(value, budget)
        if name not in CommonOptions.model_fields and name != "exploration_max_eps":
            arguments[name] = _copied(value)
    if given := arguments.get("policy_kwargs"):
        arguments["policy_kwargs"] = {k: class_named(k, v) if k in _BY_NAME else v for k, v in given.items()}
    if "replay_buffer_class" in arguments:
        arguments["replay_buffer_class"] = class_named(
            "replay_buffer_class", arguments["replay_buffer_class"]
        )
    kind, deviation = arguments.pop("noise_type", None), arguments.pop("noise_std", None)
    if kind:
        cls = noise.NormalActionNoise if kind == "normal" else noise.OrnsteinUhlenbeckActionNoise
        arguments["action_noise"] = cls(np.zeros(action_shape), np.full(action_shape, deviation))
    return arguments


def _copied(value: Any) -> Any:
    """Copy nested mappings, because SB3 writes into those that it is given."""
    return {key: _copied(item) for key, item in value.items()} if isinstance(value, dict) else value


def uses_her(config: Any) -> bool:
    replay = class_named("replay_buffer_class", getattr(config, "replay_buffer_class", None))
    return isinstance(replay, type) and issubclass(replay, HerReplayBuffer)


def _by_progress(schedule: Schedule, budget: int) -> Callable[[float], float]:
    # SB3's last rollout may overshoot the budget. A schedule then holds its end, and never turns negative.
    return lambda remaining: schedule(round((1 - remaining) * budget))


def check_policy_kwargs(policy: type, given: dict[str, Any]) -> None:
    known = constructor_parameters(policy).keys() - {
        "self",
        "observation_space",
        "action_space",
        "lr_schedule",
    }
    for key in given.keys() - known:
        raise RlplugError(f"policy_kwargs: unknown option {key!r}. {RlplugError.suggest(key, known)}")

"""Defines a run's config, and merges files, arguments and `key=value` settings into one."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainValidator, StrictBool, field_validator, model_validator

from rlplug.config.criteria import RETURN, Criteria, InfoSetting, parse_constraints, parse_info, parse_rank_by
from rlplug.config.options import Count, Options
from rlplug.config.reader import ConfigSource, listed_settings, read_config, read_setting
from rlplug.config.secrets import hide_secrets, is_reference
from rlplug.config.values import decode
from rlplug.errors import RlplugError, normal_name

COMPONENTS = ("env", "agent", "exploration")
PLURALS = tuple(f"{key}s" for key in COMPONENTS)
_NO_TARGETS = (int, float, list, tuple, Mapping, date, bytes, set)


@dataclass(frozen=True)
class Component:
    """A component is a name or a Python object, with its options. A secret among them is always a `Secret`."""

    target: Any
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "options", hide_secrets(self.options))

    @classmethod
    def parse(cls, given: Any) -> Component:
        if isinstance(given, Component):
            return given
        options: dict[str, Any] = {}
        if isinstance(given, Mapping):
            if is_reference(given):
                raise ValueError("$env gives an option, and not a name")
            options = {str(key): decode(value) for key, value in given.items()}
            if "name" not in options:
                raise ValueError("needs a name beside its options")
            given = options.pop("name")
        if given is None or isinstance(given, _NO_TARGETS):
            raise ValueError("should be a name, or a name with options")
        return cls(given, options)

    @classmethod
    def parse_nameless(cls, given: Any) -> Component:
        """Parse a component whose options may come without a name. Its target is then None."""
        if isinstance(given, Mapping) and "name" not in given and not is_reference(given):
            return cls(None, cls.parse({"name": "", **given}).options)
        return cls.parse(given)

    def under(self, variant: Component) -> Component:
        """Return `variant` with this component's options as defaults, unless it names something else."""
        if variant.target is None or variant.target is self.target or _same_name(self.target, variant.target):
            return Component(self.target, self.options | variant.options)
        return variant


Named = Annotated[Component, PlainValidator(Component.parse)]
MaybeNamed = Annotated[Component, PlainValidator(Component.parse_nameless)]


def _parse_init(given: Any) -> Component:
    init = Component.parse(given)
    return Component(os.fspath(init.target), init.options) if isinstance(init.target, os.PathLike) else init


def object_name(target: Any) -> str:
    """Return what to call a Python object that stands in the place of a name."""
    if isinstance(name := getattr(getattr(target, "spec", None), "id", None), str):
        return name
    return getattr(target, "__name__", type(getattr(target, "unwrapped", target)).__name__)


class ProblemConfig(Options):
    """These are the settings that hold for any agent."""

    advice_on_unknown = "An option goes under its owner, as in agent.{0}, exploration.{0} or env.{0}."
    reveals_secrets = False

    wrappers: list[Named] = Field([], description="Wrappers around the environment, innermost first.")
    eval_env: MaybeNamed | None = Field(
        None, description="The validation environment: options over env's, or a name."
    )
    test_env: MaybeNamed | None = Field(None, description="The test environment, given likewise.")
    test_envs: dict[str, MaybeNamed] = Field(
        {}, max_length=100, description="Named variants to score on as well, each like test_env."
    )
    masks: str = Field("auto", description="auto, off, or the observation key that holds the mask.")
    picks_row: bool = Field(True, description="A Discrete action beside a set picks one of its rows.")
    gamma: float | None = Field(None, ge=0, le=1, description="The problem's discount: 0.99 if left out.")
    memory: StrictBool | Annotated[Count, Field(ge=0, le=1000)] = Field(
        False,
        description="The agent also sees a summary of its episode. A number says how many steps in full.",
    )
    finite_horizon: bool = Field(
        False, description="The time limit belongs to the problem, and the agent sees it."
    )
    init: Annotated[Component, PlainValidator(_parse_init)] | None = Field(
        None, description="What to start from: a run's folder, an agent, a baseline or a log or dataset."
    )
    steps: Count | None = Field(None, ge=1, le=10**12, description="Training steps in the environment.")
    seed: Count = Field(0, ge=0, lt=2**32, description="The seed of everything random in the run.")
    eval_episodes: Count = Field(20, ge=0, le=10**6, description="Episodes in each evaluation.")
    eval_every: Count | None = Field(None, ge=1, description="Steps between evaluations during training.")
    target_return: float | None = Field(None, description="Stop once new episodes confirm this mean return.")
    info: Annotated[InfoSetting, BeforeValidator(parse_info)] = Field(
        [], description="Keys of `info` to report, each with sum, mean, min, max or last over an episode."
    )
    constraints: Annotated[dict[str, float], BeforeValidator(parse_constraints)] = Field(
        {}, max_length=16, description="The most that each key of `info` may add up to in an average episode."
    )
    rank_by: Annotated[str, BeforeValidator(parse_rank_by)] = Field(
        RETURN, description="What to maximise: return, wrapped_return or a key of `info`. -KEY minimises."
    )
    diagnose: bool = Field(True, description="Whether a run ends by naming what it can tell is wrong.")
    observers: list[Named] = Field([], description="What watches the run, such as tensorboard.")
    checkpoint_seconds: float = Field(30.0, gt=0, description="The least time between periodic checkpoints.")

    @field_validator("memory", mode="before")
    @classmethod
    def _on_or_off(cls, given: Any) -> Any:
        words = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}
        return words.get(str(given).lower(), given)

    @field_validator("masks", mode="before")
    @classmethod
    def _switch(cls, given: Any) -> Any:
        word = str(given).lower()
        return {"true": "auto", "on": "auto", "auto": "auto", "false": "off", "off": "off"}.get(word, given)

    @field_validator("test_envs", mode="before")
    @classmethod
    def _with_text_names(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            raise ValueError("should map names to variants, as in {nominal: {}, hot: {ambient: 35}}")
        return {str(name): {} if variant is None else variant for name, variant in given.items()}

    @model_validator(mode="after")
    def _has_clear_criteria(self) -> Self:
        Criteria.of(self.info, self.constraints, self.rank_by)
        return self

    @property
    def criteria(self) -> Criteria:
        return Criteria.of(self.info, self.constraints, self.rank_by)


class RunConfig(ProblemConfig):
    """This is the config of one run. Options of `exploration` without a name are for the agent's default strategy."""

    env: Named
    """This is the environment: a name, or a mapping with `name` and options."""
    agent: MaybeNamed = Component(None)
    """Without a name, it is the one that suits the environment best."""
    exploration: MaybeNamed | None = None
    """This is the strategy, by default the agent's own. Options without a name change that one."""

    @property
    def scored_env(self) -> Component:
        return self.env.under(self.test_env) if self.test_env else self.env


def merged_settings(
    source: ConfigSource, given: Mapping[str, Any], settings: Iterable[str] = ()
) -> dict[str, Any]:
    """Lay arguments over a config, then `key=value` settings over both."""
    data = read_config(source)
    for key, value in given.items():
        if key in COMPONENTS and _names(data.get(key), value):
            continue
        if value is not None and key in PLURALS:
            entries = as_list(data.get(key))
            value = [
                item for name in as_list(value) for item in [e for e in entries if _names(e, name)] or [name]
            ]
        if value is not None:
            data[key] = value
    for setting in listed_settings(settings):
        path, value = read_setting(setting)
        if path[0] == "info" and len(path) > 1 and isinstance(keys := data.get("info"), list):
            data["info"] = [*keys, with_value(None, path[1:], value, ".".join(path))]  # beside its bare keys
        else:
            data = with_value(data, path, value, ".".join(path))
    return _with_presets_budget(data)


def returns_best(config: Mapping[str, Any]) -> bool:
    """Say whether a run with this config, as data, gives its best validated policy in place of its last."""
    return config["eval_env"] is not None or bool(config["constraints"]) or config["rank_by"] != RETURN


def as_list(given: Any) -> list[Any]:
    """Wrap a single entry in a list, as a grid allows."""
    return list(given) if isinstance(given, list | tuple) else [given]


def _with_presets_budget(data: dict[str, Any]) -> dict[str, Any]:
    """An RL Zoo preset calls the budget `n_timesteps`, and has it among the agent's options. `steps` comes first."""
    if isinstance(data.get("agent"), Mapping):
        data["agent"] = dict(data["agent"])
    for holder in (data, data.get("agent")):
        if isinstance(holder, dict) and "n_timesteps" in holder:
            data.setdefault("steps", holder.pop("n_timesteps"))
    return data


def _names(entry: Any, name: Any) -> bool:
    """Say whether `name` merely repeats the name of `entry`, whose options then stay."""
    return isinstance(entry, Mapping) and _same_name(entry.get("name"), name)


def _same_name(earlier: Any, given: Any) -> bool:
    """A name that is given without a plugin, such as `ppo`, repeats the `ppo@ppo` of a resolved config."""
    if not (isinstance(earlier, str) and isinstance(given, str)):
        return False
    return normal_name(given) in (normal_name(earlier), normal_name(earlier).partition("@")[0])


def with_value(entry: Any, path: list[str], value: Any, setting: str) -> Any:
    if not path:
        return value
    if isinstance(entry, list | tuple):  # compare's agents, say: each of them gets the option
        return [with_value(item, path, value, setting) for item in entry]
    if isinstance(entry, Component):
        entry = {"name": entry.target, **entry.options} if entry.target is not None else entry.options
    if entry is not None and not isinstance(entry, _NO_TARGETS):
        entry = {"name": entry}
    if entry is not None and not isinstance(entry, Mapping):
        raise RlplugError(f"Cannot apply {setting!r}: {hide_secrets(entry)!r} has no options.")
    entry = entry or {}
    return {**entry, path[0]: with_value(entry.get(path[0]), path[1:], value, setting)}

"""Finds an environment's exact model, where one holds for it as it is wrapped."""

from dataclasses import replace

from gymnasium import wrappers

from rlplug.contracts.model_env import ModelEnv
from rlplug.envs.gym_api import OptionalOptions
from rlplug.envs.layers import Env, layers
from rlplug.envs.snapshot import Snapshot, digest_of
from rlplug.errors import RlplugError
from rlplug.mdp.model import Model
from rlplug.registry.catalog import catalog
from rlplug.seeding import global_states, own_global_generators
from rlplug.spaces.actions import ActionCoder

_TRANSPARENT = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, OptionalOptions)
_ASKED_AGAIN = 32  # states


class NoModel(RlplugError):
    """The environment has no exact model. The message says why."""


def exact_model(env: Env, name: str, masked: bool, max_states: int) -> Model:
    *around, inner = layers(env)
    if changing := [type(layer).__name__ for layer in around if type(layer) not in _TRANSPARENT]:
        raise NoModel(f"{name} has no exact model under the wrapper {changing[0]}.")
    model = catalog().plugins.model(inner, max_states)
    if model is None and isinstance(inner, ModelEnv):
        model = _own_model(inner, name, max_states)
    if model is None:
        raise NoModel(
            f"No plugin has an exact model of {name} with these options. "
            "A subclass of rlplug.ModelEnv has one, unless it overrides step or reset."
        )
    if model.mask is None or masked:
        return model
    if (model.offsets[1:] == model.offsets[:-1]).any():
        raise NoModel(f"The model of {name} leaves out illegal actions, so it needs its masks on.")
    return replace(model, mask=None)


def _own_model(env: ModelEnv, name: str, max_states: int) -> Model | None:
    """One listing of `outcomes` would pass for all there is to them, so they must not be drawn."""
    generators = Snapshot(env).generators()

    def randomness() -> int | None:
        return digest_of([generators, global_states()])

    with own_global_generators(0):
        before = randomness()
        model = env.exact_model(max_states)
        if model and (randomness() != before or not _lists_the_same_again(env, model)):
            raise RlplugError(
                f"The starts, outcomes or legal actions of {name} are drawn at random, or change from call to "
                "call. List every outcome with its probability, or write a plain gymnasium.Env."
            )
        if model and model.observation(0) is not None and randomness() != before:
            raise NoModel(f"{name} has no exact model, since its observations are drawn at random.")
    return model


def _lists_the_same_again(env: ModelEnv, model: Model) -> bool:
    actions = ActionCoder(env.action_space)
    for state in range(0, model.n_states, -(-model.n_states // _ASKED_AGAIN)):
        for index in range(model.n_actions):
            first, end = model.offsets[state * model.n_actions + index :][:2]
            listed = env.outcomes(model.states[state], actions.action(index)) if first < end else ()
            afters = [None if after < 0 else model.states[after] for after in model.next_state[first:end]]
            stored = zip(model.probability[first:end].tolist(), afters, model.reward[first:end].tolist())
            if [(chance, None if ends else after, paid) for chance, after, paid, ends in listed] != [*stored]:
                return False
    return True

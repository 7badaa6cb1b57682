"""A plugin file that is edited while the process lives."""

import sys
from pathlib import Path

import pytest

import rlplug
from helpers import write

PLUGIN = """
import gymnasium, rlplug
from data import prices

class Shop(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 1 * prices.PRICE, True, False, {}
"""
OFFERS = {
    "hook": "@rlplug.hookimpl\ndef rlplug_envs(): return {'Shop-v0': Shop}",
    "register": "rlplug.register('env', 'Shop-v0', Shop)",
    "gymnasium": "gymnasium.register('Shop-v0', Shop)",
}


@pytest.fixture(autouse=True)
def own_namespace_package():
    yield
    sys.modules.pop("data", None)


def edit(name, old, new):
    write(name, Path(name).read_text().replace(old, new))


def score(**options):
    run = rlplug.train(env="Shop-v0", agent="random", steps=1, eval_episodes=0, **options)
    return run.evaluate(episodes=1).returns[0]


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize("source", ["shop.py", "shop"])
@pytest.mark.parametrize("offer", OFFERS)
def test_an_edit_of_the_file_or_of_its_neighbour_counts_from_the_next_call(offer, source):
    write("shop.py", PLUGIN + OFFERS[offer])
    write("data/prices.py", "PRICE = 3")
    assert score(plugins=source) == 3
    edit("shop.py", "1 * prices.PRICE", "2 * prices.PRICE")
    assert score(plugins=source) == 6
    edit("data/prices.py", "3", "4")
    assert score() == 8


def test_a_broken_edit_raises_until_it_is_mended_and_never_gives_the_old_code():
    write("shop.py", PLUGIN + OFFERS["register"])
    write("data/prices.py", "PRICE = 3")
    assert score(plugins="shop.py") == 3
    write("data/prices.py", "PRICE = 1 / 0")
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            score()
    write("data/prices.py", "PRICE = 5")
    assert score() == 5


def test_train_and_the_workers_of_compare_give_one_answer():
    write("shop.py", PLUGIN + OFFERS["hook"])
    write("data/prices.py", "PRICE = 3")
    assert score(plugins="shop.py") == 3
    edit("shop.py", "1 * prices.PRICE", "2 * prices.PRICE")
    compared = rlplug.compare(
        envs=["Shop-v0"], agents=["random"], plugins="shop.py", steps=1, seeds=1, eval_episodes=1, workers=1
    )
    assert compared.rows[0]["return"] == score(plugins="shop.py") == 6

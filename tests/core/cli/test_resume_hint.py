import shlex

from helpers import python, write


def test_the_printed_command_goes_on_with_an_environment_that_a_module_registers():
    write(
        "poles.py",
        """
        import gymnasium
        gymnasium.register("Pole-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=5)
        """,
    )
    train = "train --env poles:Pole-v0 --agent random --steps 40 --stop-at 10 --out run"
    hint = python("-m", "rlplug", *train.split()).stdout.partition("To go on: ")[2]
    assert "finished" in python("-m", *shlex.split(hint)).stdout

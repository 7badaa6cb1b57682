import json
import shlex
from pathlib import Path

import pytest

from helpers import ROOT, cli, fake_install, python, write

TRAIN = ["train", "--env", "breakfastcoffee", "--agent", "tabular-q", "--steps", "2e4"]


@pytest.mark.parametrize("words", [["--help"], ["list"], ["list", "envs"], TRAIN], ids=" ".join)
def test_light_commands_import_no_heavy_library(words):
    imported = [
        line.rpartition("|")[2].strip()
        for line in python("-X", "importtime", "-m", "rlplug", *words).stderr.splitlines()
    ]
    assert "typer" in imported
    assert "torch" not in imported
    assert ("numpy" in imported) == (words not in (["--help"], ["list"]))


def test_train_saves_to_fresh_folders_that_the_other_commands_open(command, without_figures):
    first, second = cli(*TRAIN), json.loads(command(*TRAIN, "--set", "agent.learning_rate=0.1", "--json").out)
    assert first.stderr == ""
    assert "regret" in first.stdout
    assert sorted(map(str, Path("runs").iterdir()))[1] == second["path"]
    assert (
        json.loads(command("eval", second["path"], "--episodes", 20, "--json").out)["mean_return"]
        == second["mean_return"]
    )
    assert command("table", second["path"], "--csv").out.startswith("state,action,Q,visits,Q*,greedy\n")
    assert Path(json.loads(command("plot", second["path"], "--json").out)["path"]).is_file()
    assert "tabular-q learning_rate=0.1" in command("compare", "runs").out


def test_describe_and_solve(command):
    described = command("describe", "DQN").out
    assert all(
        words in described for words in ("rlplug 0.", "MultiDiscrete", "train_freq: 4", "between updates")
    )
    assert "is_slippery: true" in command("describe", "FrozenLake-v1").out
    assert (
        "The optimal value is 7.93, at gamma 1, within 200 steps"
        in command("solve", "taxi", "--within-limit").out
    )
    assert json.loads(command("solve", "taxi", "--json").out)["q"][1][1] is None  # north, from the top row


def test_a_mistake_exits_2_without_a_traceback(command):
    done = command("train", "--env", "breakfast", "--agent", "dqm", "--json", code=2)
    assert (done.out, done.err) == ("", "error: There is no agent named 'dqm'. Did you mean dqn?\n")


def test_a_users_prints_stay_out_of_the_json_and_their_exception_keeps_its_traceback(command):
    source = """
        import gymnasium
        from gymnasium.envs.toy_text import FrozenLakeEnv

        class Chatty(FrozenLakeEnv):
            def step(self, action):
                print("stepping", 1 / self.nrow if self.nrow == 4 else 1 / 0)
                return super().step(action)

        gymnasium.register("Chatty-v0", Chatty, max_episode_steps=5)
    """
    words = [
        "train",
        "--plugin",
        write("my envs/chatty.py", source),
        "--env",
        "chatty",
        "--agent",
        "random",
        "--json",
    ]
    assert json.loads(command(*words).out)["steps"] == 1000
    assert 'chatty.py", line 7, in step' in command(*words, "--set", "env.map_name=8x8", code=1).err


@pytest.mark.parametrize("agent", ["tabular-q", "dqn", "sb3-ppo"])
def test_one_config_runs_under_each_agent(agent, command):
    brief = ["--steps", 2048, "--set", "eval_episodes=1", "--set", "diagnose=false"]
    summary = json.loads(
        command("train", ROOT / "examples/breakfast.yaml", "--agent", agent, *brief, "--json").out
    )
    assert (summary["agent"], summary["steps"], summary["env"]) == (agent, 2048, "rlplug/Breakfast-v0")


def test_a_pipe_gets_every_letter_whatever_its_code_page():
    done = cli(*TRAIN, "--out", "朝食 1", "--stop-at", 100, env={"PYTHONIOENCODING": "cp1252"})
    assert "To go on: rlplug resume '朝食 1'" in done.stdout


def test_eval_scores_a_variant_of_the_problem(command):
    command("train", "--env", "FrozenLake-v1", "--agent", "value-iteration", "--out", "run")
    dry = json.loads(command("eval", "run", "--set", "env.is_slippery=false", "--json").out)
    assert dry["optimal_value"] == pytest.approx(0.99**5)  # six steps to the goal
    assert "observation_space" in command("eval", "run", "--set", "env.map_name=8x8", code=2).err
    assert "scoring takes only" in command("eval", "run", "--set", "agent.gamma=0.5", code=2).err


def test_a_plugin_adds_a_command_that_is_imported_only_to_run():
    hook = """
        import rlplug

        @rlplug.hookimpl
        def rlplug_commands():
            return {"twice": rlplug.Offer("doubling:twice", "Double a number."), "list": "doubling:twice"}
    """
    function = """
        print("imported", file=__import__("sys").stderr)

        def twice(number: int, plus: int = 0):
            print("working")
            return {"result": 2 * number + plus}
    """
    fake_install("site", "doubler", hook)
    write(Path("site/doubling.py"), function)
    env = {"PYTHONPATH": "site"}
    listed = cli("--help", env=env)
    assert "Double a number." in listed.stdout
    assert "imported" not in listed.stderr + cli("list", env=env).stderr
    done = cli("twice", 4, "--plus", 1, "--json", env=env)
    assert (json.loads(done.stdout), done.stderr.split()) == ({"result": 9}, ["imported", "working"])
    assert "Did you mean 'twice'?" in cli("twise", env=env, code=2).stderr


def test_the_printed_command_resumes_on_an_environment_that_a_module_registers(command):
    source = """
        import gymnasium
        gymnasium.register("Pole-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=5)
    """
    write("poles.py", source)
    train = "train --env poles:Pole-v0 --agent random --steps 40 --stop-at 10 --out run"
    hint = command(*train.split()).out.partition("To go on: ")[2]
    assert "finished" in python("-m", *shlex.split(hint)).stdout

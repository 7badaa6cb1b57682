"""`dqn`, `ppo` and `sac` use nothing of rlplug that a reader of the manual could not."""

import ast
import re

import numpy as np
import pytest

from helpers import ROOT


def nodes_in(folder):
    return [node for path in (ROOT / folder).rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]


def members_defined_by(nodes):
    """The names of methods, class variables and attributes that are assigned to."""
    names = {n.attr for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)}
    for statement in (line for node in nodes if isinstance(node, ast.ClassDef) for line in node.body):
        if isinstance(statement, ast.FunctionDef):
            names.add(statement.name)
        else:
            names |= {
                n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
            }
    return names


@pytest.fixture(scope="module")
def core_members():
    return members_defined_by(nodes_in("rlplug"))


@pytest.mark.parametrize("name", ["dqn", "ppo", "sac"])
def test_a_built_in_agent_uses_only_documented_names(name, core_members):
    manual = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    documented = {*re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL)))}
    nodes = nodes_in(f"plugins/rlplug_{name}")
    imports = [n for n in nodes if isinstance(n, ast.ImportFrom) and n.module.split(".")[0] == "rlplug"]
    assert {node.module for node in imports} <= {"rlplug", "rlplug.nn", "rlplug.kernels"}

    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)} & core_members
    used -= members_defined_by(nodes) | {*dir(np), *dir(np.ndarray), *dir(list), *dir(dict)}
    imported = {alias.name for node in imports for alias in node.names}
    assert (used | imported) - documented == set()

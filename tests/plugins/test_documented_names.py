"""The built-in plugins use nothing of rlplug that a reader of the manual could not.

The check goes by names and not by types, so it misses an internal member that shares its name with a documented one.
"""

import ast
import re

import numpy as np
import pytest

from helpers import ROOT

PACKAGES = [path.parent for folder in ("plugins", "envs") for path in (ROOT / folder).glob("*/__init__.py")]
PUBLIC_MODULES = {"rlplug", "rlplug.nn", "rlplug.kernels", "rlplug.tracing"}
# Through these, a plugin is handed the core's objects. The other packages' names would only coincide with a library's.
REACHABLE = ["contracts", "exploration", "spaces", "mdp", "nn", "tracing", "config"]
# The plugins use these of other libraries' objects, and the core happens to have members of the same names.
COINCIDENCES = {"finish", "parameters", "_module"}


def nodes_in(*paths):
    return [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]


def members_defined_by(nodes):
    """Return the names of methods, class variables and attributes that are assigned to on `self`."""
    names = {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    }
    for statement in (line for node in nodes if isinstance(node, ast.ClassDef) for line in node.body):
        if isinstance(statement, ast.FunctionDef):
            names.add(statement.name)
        else:
            names |= {
                n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
            }
    return names


@pytest.fixture(scope="module")
def undocumented_names():
    """Return a function from a plugin's folder to what it uses of rlplug that the manual does not name."""
    pages = [page for page in (ROOT / "docs").rglob("*.md") if page.stem != "architecture"]
    manual = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    documented = {*re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL)))}
    core = members_defined_by(
        nodes_in(*(path for name in REACHABLE for path in (ROOT / "rlplug" / name).rglob("*.py")))
    )
    core -= {*dir(np), *dir(np.ndarray), *dir(list), *dir(dict), *dir(str), *COINCIDENCES}

    def find(folder):
        nodes = nodes_in(*folder.rglob("*.py"))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        used = {node.attr for node in attributes} & core - members_defined_by(nodes)
        imported = {"rlplug"}
        modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "rlplug":
                modules.add(node.module)
                imported |= {alias.name for alias in node.names}
        used |= imported | {node.attr for node in attributes if ast.unparse(node.value) in imported}
        return (
            used - documented | {name for name in modules if name.split(".")[0] == "rlplug"} - PUBLIC_MODULES
        )

    return find


@pytest.mark.parametrize("package", PACKAGES, ids=lambda path: path.name)
def test_a_built_in_plugin_uses_only_documented_names(package, undocumented_names):
    assert undocumented_names(package) == set()


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("agent.task.known_masks.add(key, mask)", {"known_masks"}),
        ("agent.explorer.acting_env = 1", {"acting_env"}),
        ("super()._chooser()", {"_chooser"}),
        ("from rlplug.nn import network_defaults", {"network_defaults"}),
        ("from rlplug import nn\nnn.network_defaults(task, config)", {"network_defaults"}),
        ("from rlplug.contracts.task import Task", {"rlplug.contracts.task"}),
        ("import rlplug.seeding", {"rlplug.seeding"}),
        ("from rlplug import Task\ntask.actions.index(action)", set()),
    ],
)
def test_the_check_finds_an_internal_name(source, found, undocumented_names, tmp_path):
    (tmp_path / "agent.py").write_text(source)
    assert undocumented_names(tmp_path) == found

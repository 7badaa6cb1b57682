"""Writes a new plugin package."""

import keyword
import re
from os import PathLike
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from rlplug.config.reader import user_path
from rlplug.errors import RlplugError, normal_name, suggest
from rlplug.registry.catalog import catalog
from rlplug.runs.files import write_atomically

_SUMMARIES = {
    "agent": "Q-learning with a table.",
    "deep-agent": "Q-learning with a network, a replay buffer and a target network.",
    "exploration": "Greedy on noisy Q-values.",
    "env": "A slippery corridor.",
}
_TRAINING = {
    "agent": "--env FrozenLake-v1 --agent {name}",
    "deep-agent": "--env CartPole-v1 --agent {name}",
    "exploration": "--env breakfast --agent tabular-q --exploration {name}",
    "env": "--env {name} --agent tabular-q",
}


def new(kind: str, name: str, out: str | PathLike[str] | None = None) -> Path:
    """Write a package that offers one working agent, deep-agent, exploration or env, and return its folder."""
    if (variety := normal_name(kind)) not in _TRAINING:
        raise RlplugError(f"Cannot write a new {kind!r}. {suggest(kind, _TRAINING)}")
    kind = variety.removeprefix("deep-")
    name = re.sub(r"-v\d+$", "", normal_name(name))
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
        raise RlplugError(f"{name!r} cannot name a package. Use letters, digits and hyphens, as in dyna-q.")
    if catalog().matches(kind, name) or name in catalog().plugins.loaded:
        raise RlplugError(f"The name {name} is taken. Choose another.")
    folder = user_path(out, "out") if out else Path(f"rlplug-{name}")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise RlplugError(f"{folder} is there already. Name another folder.")
    module, cls = f"rlplug_{name.replace('-', '_')}", name.title().replace("-", "")
    values = {
        "kind": kind,
        "name": name,
        "module": module,
        "cls": cls + kind.title() * keyword.iskeyword(cls),
        "summary": _SUMMARIES[variety],
        "offered": f"{name}/{name}-v0" if kind == "env" else name,
        "training": _TRAINING[variety].format(name=name),
    }
    templates = Environment(
        loader=PackageLoader("rlplug.authoring"), undefined=StrictUndefined, keep_trailing_newline=True
    )
    files = {"pyproject.toml": "pyproject", "README.md": "readme", f"tests/test_{module}.py": "test"}
    for path, template in {**files, f"{module}/__init__.py": "hooks", f"{module}/{kind}.py": variety}.items():
        write_atomically(folder / path, templates.get_template(f"{template}.jinja").render(values))
    return folder

"""Runs the examples of each page in order, in a folder of their own."""

import os
import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

import gymnasium
import nbformat
import numpy as np
import pytest

import make_reference
import make_tutorial
import rlplug
from helpers import ROOT, pip_install, python, write
from rlplug.cli.main import main
from rlplug.registry.catalog import catalog

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(sh|python|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def one_worker_and_own_variables():
    """A second worker would only repeat the first one's imports. An example may set variables of its own."""
    with mock.patch.dict(os.environ, LOKY_MAX_CPU_COUNT="1"):
        yield


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(text_of(page)) and page != make_tutorial.PAGE],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, monkeypatch, without_figures):
    program, registered = "", dict(gymnasium.registry)
    for language, code in BLOCK.findall(text_of(page)):
        if file := re.match(r"# (\w+\.(py|yaml))\n", code):
            write(file[1], code)
        elif language == "python":
            program += code
        else:
            for words in map(shlex.split, code.splitlines()):
                if words[0] == "pip":
                    sys.path.append(pip_install("site", words[-1])["PYTHONPATH"])
                    catalog.cache_clear()
                    continue
                monkeypatch.setattr(sys, "argv", words)
                with pytest.raises(SystemExit) as ended:
                    main()
                assert ended.value.code == 0, words
    # The program must not rely on what the page's commands have imported or registered.
    for file in Path().glob("*.py"):
        sys.modules.pop(file.stem, None)
    gymnasium.registry.clear()
    gymnasium.registry.update(registered)
    catalog.cache_clear()
    sys.path.insert(0, str(Path.cwd()))
    runpy.run_path(str(write("page.py", program).resolve()), run_name="__main__")


def test_the_tutorial_runs_in_a_jupyter_kernel_and_prints_what_its_page_shows(tmp_path):
    page, notebook = text_of(make_tutorial.PAGE), nbformat.read(make_tutorial.NOTEBOOK, 4)
    assert notebook.cells == make_tutorial.notebook_of(page).cells, "run docs/make_tutorial.py"
    printed = "".join(make_tutorial.printed_by(notebook, tmp_path).values())
    assert "error:" not in printed
    for line in "".join(re.findall(r"^```text\n(.*?)^```", page, re.MULTILINE | re.DOTALL)).splitlines():
        # Figures depend on the processor's rounding, and so does what seeds can tell.
        assert re.search(r"\d|These seeds", line) or " ".join(line.split()) in " ".join(printed.split())
    assert (
        sum("image/png" in out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", []))
        == 2
    )


def test_the_lecture_and_its_notebook_have_the_same_content():
    page = make_tutorial.LECTURE
    notebook = nbformat.read(page.with_suffix(".ipynb"), 4)
    assert notebook.cells == make_tutorial.notebook_of(text_of(page)).cells, "run docs/make_tutorial.py"


def test_the_reference_is_current():
    written = {page: text_of(page) for page in make_reference.FOLDER.glob("*.md")}
    assert written == make_reference.pages(), "run make reference"


def test_the_index_lists_every_page():
    index = ROOT / "docs/index.md"
    listed = {index.parent / path for path in re.findall(r"\]\(([\w/-]+\.md)\)", text_of(index))}
    assert listed == {*PAGES} - {index, ROOT / "README.md"}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", text_of(page))):
        if path.startswith("https:"):
            continue
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", text_of(target), re.M)
            ]


@pytest.mark.parametrize("name", ["demo", "strategies", "dqn-ablation", "textbook-dqn", "tune"])
def test_the_example_configs_run(name):
    config, brief = Path(ROOT, "examples", f"{name}.yaml"), {"steps": 64, "eval_episodes": 1}
    if name == "tune":
        assert rlplug.tune(config, **brief, overrides=["tune.trials=2"], workers=0).trials["complete"] == 2
    else:  # an agent's own budget would outrank the brief one
        config = write("brief.yaml", re.sub(r"(?m)^( +steps:) \S+", r"\1 64", text_of(config)))
        assert not rlplug.compare(config, **brief, seeds=1, workers=0).failures


def test_the_battery_is_tested_on_each_day_of_the_last_two_months_once():
    folder = ROOT / "examples/battery"
    python(folder / "make_prices.py")
    found = rlplug.compare(
        folder / "compare.yaml", plugins=folder / "battery.py", steps=480, seeds=1, workers=0
    )
    days = np.loadtxt("prices.csv", delimiter=",", skiprows=1, usecols=2).reshape(365, 24)[-61:]
    earned = 2.5 * (0.9 * days[:, 17:21].sum(axis=1) - days[:, 1:5].sum(axis=1))
    summaries = {run.agent: run.summary for run in found.runs}
    assert summaries["timer"]["mean_return"] == pytest.approx(earned.mean())
    assert (summaries["dqn"]["eval_episodes"], summaries["dqn"]["best"]["step"] % 24) == (61, 0)


def test_the_breakfast_page_has_the_solvers_figures():
    rows = re.findall(
        r"\| `(Breakfast\w*-v0)` \|.*\| ([\d,]+) \| ([\d.]+) \|", text_of(ROOT / "docs/breakfast.md")
    )
    assert len(rows) == 4
    for name, states, value in rows:
        solution = rlplug.solve(name)
        assert (f"{solution.model.n_states:,}", f"{solution.start_value:.4g}") == (states, value)

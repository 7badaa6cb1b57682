"""Runs tutorial.md and lecture.md in a Jupyter kernel, and writes their outputs, pictures and notebooks anew.

Name a page to renew only that one.
"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbclient
import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

DOCS = Path(__file__).resolve().parent
PAGE, NOTEBOOK = DOCS / "tutorial.md", DOCS / "tutorial.ipynb"
LECTURE = DOCS / "lecture.md"
PICTURES = {
    "tutorial-run.png": "first.png",
    "tutorial-comparison.png": "comparison/figure-1-Greenhouse-v0.png",
}

_BLOCK = re.compile(r"^```(sh|python|yaml)\n(.*?)^```\n(\n```text\n.*?^```\n)?", re.MULTILINE | re.DOTALL)
_PICTURE = re.compile(r"^!\[.*\]\(images/(.*)\)$", re.MULTILINE)


def _code(language: str, text: str) -> str:
    if language == "sh":
        return f"!{text}"
    return re.sub(r"\A# (\w+\.(py|yaml))\n", r"%%writefile \1\n", text)


def _prose(text: str) -> list[Any]:
    """A picture on the page is one that the notebook has just drawn."""
    cells = []
    for number, part in enumerate(_PICTURE.split(text)):
        if number % 2:
            cells.append(new_code_cell(f'from IPython.display import Image\n\nImage("{PICTURES[part]}")'))
        elif part.strip():
            cells.append(new_markdown_cell(part.strip()))
    return cells


def notebook_of(page: str) -> Any:
    cells, end = [], 0
    for block in _BLOCK.finditer(page):
        cells += [*_prose(page[end : block.start()]), new_code_cell(_code(block[1], block[2]).strip())]
        end = block.end()
    cells += _prose(page[end:])
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return new_notebook(cells=cells, metadata={"kernelspec": kernel})


def printed_by(notebook: Any, folder: Path) -> dict[str, str]:
    """Run `notebook` in `folder`. Gives what each code cell printed, as a terminal is left showing it."""
    commands = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": folder}})
    client.execute(env=os.environ | {"PATH": commands, "TERM": "dumb", "TTY_COMPATIBLE": "0"})
    return {
        cell.source: "".join(output.get("text", "") for output in cell.outputs).replace("\r\n", "\n")
        for cell in notebook.cells
        if cell.cell_type == "code"
    }


def renew(path: Path) -> None:
    page = path.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as scratch:
        printed = printed_by(notebook_of(page), Path(scratch))
        for name in _PICTURE.findall(page):
            shutil.copyfile(Path(scratch, PICTURES[name]), DOCS / "images" / name)

    def with_output(block: re.Match[str]) -> str:
        output = printed[_code(block[1], block[2]).strip()].strip("\n")
        output = output.replace(str(Path(scratch).resolve()), "/home/you/greenhouse")
        return block[0].replace(block[3], f"\n```text\n{output}\n```\n") if block[3] else block[0]

    path.write_text(_BLOCK.sub(with_output, page), encoding="utf-8")
    nbformat.write(notebook_of(page), path.with_suffix(".ipynb"))


if __name__ == "__main__":
    for chosen in [*map(Path, sys.argv[1:])] or (PAGE, LECTURE):
        renew(chosen)

"""The built wheel, outside the checkout."""

import json
from pathlib import Path

from helpers import ROOT, pip_install, python


def test_the_wheel_holds_everything_and_runs_the_main_job():
    python("-m", "pip", "wheel", "-q", "--no-deps", "--no-index", "--no-build-isolation", "-w", "dist", ROOT)
    env = pip_install("site", *Path("dist").glob("*.whl"))
    packages = {path.parent.name for path in Path("site").glob("*/py.typed")}
    assert packages == {"rlplug", *(path.name for path in [*ROOT.glob("plugins/*"), *ROOT.glob("envs/*")])}
    where = python(
        "-c", "import rlplug, rlplug_tabular; print(rlplug.__file__, rlplug_tabular.__file__)", env=env
    )
    assert where.stdout.count(str(Path("site").resolve())) == 2
    words = ["--env", "breakfastcoffee", "--agent", "tabular-q", "random", "--steps", "1e5", "--seeds", "1"]
    found = json.loads(python("-m", "rlplug", "compare", *words, "--workers", "0", "--json", env=env).stdout)
    assert [row["agent"] for row in found["rows"]] == ["tabular-q", "random"]
    assert Path(found["path"], "report.html").is_file()

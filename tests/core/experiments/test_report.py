import os
import shutil
from pathlib import Path

import pytest

import rlplug


@pytest.mark.skipif(
    not shutil.which("chromedriver") and not os.environ.get("CI"), reason="needs chromedriver"
)
def test_the_report_works_in_a_browser_without_a_network():
    from selenium import webdriver

    agents = ["tabular-q", {"name": "random", "label": "<script>document.title = 'run'</script>"}]
    rlplug.compare(envs=["breakfastcoffee", "FrozenLake-v1"], agents=agents, steps=2000, workers=0, out="out")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    quiet = ["disable-background-networking", "disable-component-update", "disable-sync", "disable-quic"]
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in ["headless", "disable-gpu", "no-first-run", *quiet, *["no-sandbox"] * as_root]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        for width in (1400, 380):
            metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
            browser.get(Path("out/report.html").resolve().as_uri())
            assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert browser.title == "rlplug comparison"
        assert (
            browser.execute_script("return [...document.images].map(image => image.naturalWidth > 0)")
            == [True] * 10
        )
        assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
        assert browser.get_log("browser") == []
        assert "<script>" in browser.find_element("tag name", "table").text


@pytest.mark.parametrize(("steps", "scale"), [(1000, "linear"), (10_000, "log")])
def test_budgets_that_are_far_apart_get_a_logarithmic_axis(steps, scale):
    agents = [{"name": "tabular-q", "steps": 100}, {"name": "tabular-q", "steps": steps, "label": "longer"}]
    found = rlplug.compare(envs="FrozenLake-v1", agents=agents, seeds=1, eval_episodes=1, workers=0)
    assert found.figure().axes[0].get_xscale() == scale

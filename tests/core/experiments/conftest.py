import pytest


@pytest.fixture
def without_figures(monkeypatch):
    """Drawing takes most of a small comparison's time, so the report's figures are left empty."""
    monkeypatch.setattr("rlplug.experiments.report.ranking_figure", lambda *arguments: None)
    monkeypatch.setattr("rlplug.experiments.report.logged_figure", lambda agent: None)
    monkeypatch.setattr("rlplug.experiments.report.figure_bytes", lambda figure, kind: b"")

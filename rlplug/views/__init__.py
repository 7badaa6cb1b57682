"""Shows a run as tables, plots and played episodes."""

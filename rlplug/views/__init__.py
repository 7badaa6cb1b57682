"""Ways to look at a run: tables, plots and played episodes."""

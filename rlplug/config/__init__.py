"""Configs as data: options, schedules, and the files that hold them."""

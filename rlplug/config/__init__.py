"""Reads and writes configs as data: options, schedules, and the files that hold them."""

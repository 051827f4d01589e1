"""The commands; each function's docstring is its `--help`."""

"""The model file. docs/file-format.md describes it."""

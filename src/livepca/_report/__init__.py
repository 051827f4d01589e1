"""Figures of a model, and the page that gathers them."""

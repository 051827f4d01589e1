"""The scikit-learn face of a model. Only this package imports scikit-learn."""

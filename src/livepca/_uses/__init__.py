"""What a model is used for, as functions of it."""

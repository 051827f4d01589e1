"""Linear algebra that knows nothing of tables. Vectors are rows throughout."""

"""Tables that Dask holds, and the stores that learn from them. Importing a module imports Dask."""

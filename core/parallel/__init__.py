"""Running work on threads or on a Dask cluster, and cancelling it."""

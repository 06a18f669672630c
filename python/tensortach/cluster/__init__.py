"""Measurements on a Dask cluster."""

"""Rasters that are read from a server by byte ranges or chunks."""

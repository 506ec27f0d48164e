"""Converts QGIS layers, projects and settings into the core's plain values."""

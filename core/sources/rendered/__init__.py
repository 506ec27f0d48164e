"""Imagery that QGIS renders from a layer or a group."""

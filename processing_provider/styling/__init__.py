"""Adds footprints and scenes to the map, and styles them."""

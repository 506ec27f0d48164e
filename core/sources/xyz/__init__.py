"""Imagery from a server of XYZ tiles."""

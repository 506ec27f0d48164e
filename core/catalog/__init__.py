"""STAC items and search, sensors, and the providers of scenes."""

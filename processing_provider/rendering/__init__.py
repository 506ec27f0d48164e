"""Renders map layers to pixels, for imagery that is cut as shown on the map."""

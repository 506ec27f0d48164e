"""The types of imagery, their alignment on one grid, and the area of interest."""

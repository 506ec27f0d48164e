"""Estimating how far labels lie off the imagery, and one date off the other."""

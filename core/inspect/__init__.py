"""Inspecting a dataset made by any tool (info, stats, card and verify), and the network."""

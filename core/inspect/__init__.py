"""The info, stats, card and verify commands, for a dataset made by any tool."""

"""Checks of a finished dataset for problems that would spoil training or evaluation."""

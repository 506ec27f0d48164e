"""File formats: arrays and tables to bytes."""

"""Editing the user's label layer for them: drafts from predictions, and mends of faults."""

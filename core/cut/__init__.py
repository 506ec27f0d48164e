"""Making a dataset from a recipe: planning, cutting, resuming, updating and publishing.

Start at `generate`. A position is the row and column of a patch's top-left pixel. Until a patch
gets its number, it is identified by the index of its position in the plan.
"""

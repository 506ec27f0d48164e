"""Parameter definitions, and how their values become a recipe or a scene request."""

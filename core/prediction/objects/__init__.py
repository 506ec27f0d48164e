"""Models that find objects, as boxes, oriented boxes or outlines."""

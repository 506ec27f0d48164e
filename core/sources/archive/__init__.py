"""A scene archive as imagery: one date, a composite or a time stack."""

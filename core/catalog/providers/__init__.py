"""One module per service: its catalogue, its collections and how it signs a download."""

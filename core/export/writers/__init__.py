"""One module per export format. `export/registry.py` lists them."""

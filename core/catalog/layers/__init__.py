"""STAC layers: undated or yearly collections whose items are the tiles of one large raster."""

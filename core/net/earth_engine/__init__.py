"""Google Earth Engine, for map tiles and scenes. Its client is imported only when used."""

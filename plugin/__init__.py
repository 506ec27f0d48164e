"""The QGIS plugin, which registers the provider, the menu and the dock."""

"""Satellite products that users have downloaded: Sentinel-2, Landsat and HLS."""

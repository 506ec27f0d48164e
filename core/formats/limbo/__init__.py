"""The Limbo dataset format: a JSON file per sample, beside OpenEXR images and Cryptomattes."""

"""The Limbo format: one JSON file per sample, with OpenEXR images and Cryptomattes beside it."""

"""The scene archive: request, discovery, download, composites and reader."""

"""Asset manifests, their download, the sampling of asset ids, and what a dataset records about them."""

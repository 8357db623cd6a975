"""A dataset's directory: its manifest, lock, staging area, shards and index."""

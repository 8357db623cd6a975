"""Utilities that are independent of scenes: errors, progress, atomic files, archives, YAML, the cache and downloads."""

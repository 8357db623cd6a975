"""Conversions that render nothing: exports, the import of raw scenes, and camera subsets."""

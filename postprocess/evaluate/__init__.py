"""Tracker scores and dataset statistics."""

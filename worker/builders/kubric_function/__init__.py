"""Scenes that a user's function builds and simulates with Kubric."""

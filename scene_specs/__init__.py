"""Recipes, scenes and cameras: the plain data that every other stage shares."""

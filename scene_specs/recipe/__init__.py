"""The recipe: its schema, loading, presets and estimated cost."""

"""The per-scene job and its scheduling."""

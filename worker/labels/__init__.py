"""Labels computed from geometry: depth, visibility and the optional layers."""

"""What makes one scene: assets, physics, labels and renderers."""

"""Scene builders, which decide what a scene contains and how it moves."""

"""Multi-view scenes of falling objects, with exact 3D point tracks, visibility and depth."""

import lazy_loader

# The names are those of __init__.pyi. Each is loaded on first use, so that `mvkubric --help` answers at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

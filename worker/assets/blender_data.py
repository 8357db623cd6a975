"""The data files that ship inside the `bpy` wheel."""

from pathlib import Path

from mvkubric.worker.blender.environment import ensure_blender_data


def get_blender_data_directory() -> Path:
    """Return the directory with `studiolights/world` (HDRIs) and `colormanagement`. The first call downloads them."""
    return ensure_blender_data()

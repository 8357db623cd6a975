"""Blender's Filmic view transform as a lookup table, for a renderer that runs without Blender."""

from pathlib import Path

import numpy as np

from mvkubric.common.arrays import Ints
from mvkubric.common.cache import ensure_cache_entry
from mvkubric.worker.assets.blender_data import get_blender_data_directory

# Filmic's own table covers STOPS stops of linear radiance from LOWEST_STOP, in 32 steps. This one has 4 times as many.
LOWEST_STOP = -12.473931188
STOPS = 25.0
STEPS = 128
MAX_CHANNEL_VALUE = 4 * 255


def get_filmic_directory() -> Path:
    """Return the cache entry that holds the table, which the first call computes."""
    return ensure_cache_entry("filmic", _write_filmic_table)


def load_filmic_table() -> Ints:
    """Return the table, a flattened uint32 array of shape (STEPS + 1,) * 3 that is indexed by red, green and blue step.

    An entry packs three 10-bit sRGB channels, red lowest, in quarters of an 8-bit level.
    """
    table: Ints = np.load(get_filmic_directory() / "table.npy")
    return table


def _write_filmic_table(output_directory: Path) -> None:
    import PyOpenColorIO  # Imported here, because it is needed only once for each cache.

    config = PyOpenColorIO.Config.CreateFromFile(str(get_blender_data_directory() / "colormanagement" / "config.ocio"))
    step_indices = np.indices((STEPS + 1,) * 3, dtype=np.float32).reshape(3, -1).T
    colours = np.ascontiguousarray(np.exp2(LOWEST_STOP + step_indices * np.float32(STOPS / STEPS)))
    config.getProcessor("Linear Rec.709", "Filmic sRGB").getDefaultCPUProcessor().applyRGB(colours)
    red, green, blue = np.round(np.clip(colours, 0, 1) * MAX_CHANNEL_VALUE).astype(np.uint32).T
    np.save(output_directory / "table.npy", red | green << 10 | blue << 20)

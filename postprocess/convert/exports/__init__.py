"""Exports to the layouts of other datasets. Each format is a module of its name that defines `FORMAT`."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # `mvkubric --help` reads the format names, and must not import NumPy.
    from mvkubric.postprocess.convert.exports.format import ExportFormat

FormatName = Literal["mvtracker", "vlbm", "flock4d", "wai", "cotracker3", "tapvid3d"]


def load_export_format(name: FormatName) -> ExportFormat:
    """Import the module of the format `name`, and return its `FORMAT`."""
    export_format: ExportFormat = import_module(f"{__name__}.{name}").FORMAT
    return export_format

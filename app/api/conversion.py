"""The API functions that convert datasets without rendering."""

from pathlib import Path

from mvkubric.api.arguments import PathLike, convert_os_errors, validate_choice
from mvkubric.common.progress import ProgressCallback, ignore_progress
from mvkubric.postprocess.convert import scene_import
from mvkubric.postprocess.convert.exports import FormatName
from mvkubric.postprocess.convert.exports.run import ExportResult, export_trials
from mvkubric.postprocess.convert.scene_import import ImportResult
from mvkubric.postprocess.convert.subset import create_subset
from mvkubric.postprocess.read.reader import open_trials
from mvkubric.postprocess.read.selection import NumberSelection
from mvkubric.postprocess.store.run_state import Keep
from mvkubric.scene_specs.splits import SceneKey


@convert_os_errors()
def subset(
    source: PathLike,
    out: PathLike,
    *,
    cameras: NumberSelection,
    scenes: str | None = None,
    tracks_from: int | None = None,
    keep: Keep | None = None,
    link: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> list[SceneKey]:
    """Write a dataset with some of another's cameras, numbered from 0. Return the scenes that were asked for.

    Args:
        source: The dataset's directory.
        out: The new dataset's directory.
        cameras: The cameras to keep, as for `open`.
        scenes: The scenes to take, as for `open`. The default is all.
        tracks_from: How many of the first cameras kept choose the evaluation tracks. The default is all of them.
        keep: As for `generate`, but the default for a new subset is `trials`.
        link: Whether to hard-link the source's loose frames. It saves space, but editing one then changes both.
        progress: Called with a `Progress` after each trial.
    """
    validate_choice("keep", keep, Keep)
    return create_subset(Path(source), Path(out), cameras, scenes, tracks_from, keep, link, progress)


@convert_os_errors()
def export(
    root: PathLike,
    out: PathLike,
    *,
    format: FormatName,
    scenes: str | None = None,
    cameras: NumberSelection = None,
    progress: ProgressCallback = ignore_progress,
) -> ExportResult:
    """Write a dataset in another dataset's layout, or the part of that which is missing.

    Args:
        root: The dataset's directory.
        out: The export's directory.
        format: `mvtracker`, `vlbm`, `flock4d`, `wai`, `cotracker3` or `tapvid3d`.
        scenes: The scenes to export, as for `open`. The default is all.
        cameras: The cameras to export, as for `open`. The default is all.
        progress: Called with a `Progress` after each trial.
    """
    validate_choice("format", format or "", FormatName)
    trials = open_trials(Path(root).resolve(), scenes, cameras)
    return export_trials(trials, format, Path(out), progress)


@convert_os_errors()
def import_scenes(
    raw: PathLike, out: PathLike, *, keep: Keep | None = None, progress: ProgressCallback = ignore_progress
) -> ImportResult:
    """Convert raw multi-view Kubric scenes, as `mvkubric import` does. A bad scene is skipped.

    Args:
        raw: The directory `kubric-multiview`, its parent, or one of its splits.
        out: The new dataset's directory.
        keep: As for `generate`.
        progress: Called with a `Progress` after each scene.
    """
    validate_choice("keep", keep, Keep)
    return scene_import.import_scenes(Path(raw).resolve(), Path(out), keep, progress)

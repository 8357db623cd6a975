"""Reading a tracker's prediction file, and matching the camera axis of its `vis` to a trial's cameras."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mvkubric.common.arrays import Floats
from mvkubric.common.errors import InvalidFileError
from mvkubric.postprocess.read.reader import Trial
from mvkubric.scene_specs.cameras.view_names import get_published_view_order
from mvkubric.scene_specs.splits import format_numbers


@dataclass(frozen=True, eq=False)
class Prediction:
    """A tracker's output for one scene.

    Attributes:
        path: The file that it was read from.
        positions: (frames, tracks, 3), in the world.
        visibility: Probabilities, (frames, tracks) or (frames, tracks, cameras).
    """

    path: Path
    positions: Floats
    visibility: Floats


def read_prediction(path: Path, frame_count: int, track_count: int) -> Prediction:
    """Read the arrays `pose` and `vis` from the .npz file `path`. Both may have a leading axis of length 1.

    Raises:
        InvalidFileError: The file is missing or unreadable, a shape does not match `frame_count` and `track_count`,
            or `vis` has a value outside [0, 1].
    """
    if not path.is_file():
        raise InvalidFileError(str(path), "is missing; predict every test scene, or choose some with --scenes")
    try:
        with np.load(path) as arrays:
            positions = arrays["pose"].astype(float)
            visibility = arrays["vis"].astype(float)
    except KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error:
        raise InvalidFileError(str(path), "is not an .npz file with the numeric arrays `pose` and `vis`") from None

    shape = (frame_count, track_count)
    if positions.shape == (1, *shape, 3) and visibility.shape[:1] == (1,):
        positions = positions[0]
        visibility = visibility[0]
    if positions.shape != (*shape, 3) or visibility.shape[:2] != shape or visibility.ndim > 3:
        raise InvalidFileError(
            str(path), f"has pose {positions.shape} and vis {visibility.shape}; they must be {(*shape, 3)} and {shape}"
        )
    if visibility.size == 0:
        raise InvalidFileError(
            str(path),
            f"has vis {visibility.shape}, whose camera axis is empty; save one column for each camera, or vis {shape}",
        )
    # Compared element by element, because one NaN would make the minimum and maximum NaN.
    out_of_range = visibility[(visibility < 0) | (visibility > 1)]
    if out_of_range.size:
        raise InvalidFileError(
            str(path), f"has vis outside 0 to 1, such as {out_of_range[0]:g}; save flags or probabilities, not logits"
        )
    return Prediction(path, positions, visibility)


def choose_scored_views(trial: Trial, prediction: Prediction) -> tuple[int, ...]:
    """Return the cameras that `prediction` is scored against when --cameras is not given.

    They are all cameras of `trial` if `vis` has a column for each, and otherwise the trial's evaluation cameras.
    """
    camera_count = trial.metadata.num_cameras
    if prediction.visibility.shape[2:] == (camera_count,):
        return tuple(range(camera_count))
    return tuple(trial.metadata.get_evaluation_views("views"))


def reduce_camera_axis(trial: Trial, prediction: Prediction) -> Floats:
    """Return the highest predicted visibility among the selected views of `trial`, (frames, tracks).

    Raises:
        InvalidFileError: It is not certain which columns of `vis` belong to those views.
    """
    visibility = prediction.visibility
    if visibility.ndim == 2:
        return visibility

    column_count = visibility.shape[2]
    views = sorted(set(trial.views))
    remedy = f"save only the columns of the scored cameras, or vis {visibility.shape[:2]} for any of them"
    if column_count == len(trial.views):
        columns = list(range(column_count))
    elif column_count == trial.metadata.num_cameras:
        columns = views
        text_order = get_published_view_order(column_count)
        if sorted(text_order[column] for column in columns) != views:
            raise InvalidFileError(
                str(prediction.path),
                f"has vis for all {column_count} cameras, and the columns of cameras {format_numbers(views)} depend on "
                f"whether they are in numeric order or in the text order of pose3d.npz (0, 1, 10, ...); {remedy}",
            )
    else:
        raise InvalidFileError(
            str(prediction.path),
            f"has vis with a camera axis of length {column_count}, but is scored against cameras "
            f"{format_numbers(views)}; name the cameras that the tracker saw with --cameras, or {remedy}",
        )
    maximum: Floats = visibility[..., columns].max(axis=2)
    return maximum

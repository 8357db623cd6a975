"""The schema of a trial's `metadata.yaml`, and its parser."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from mvkubric.common.errors import InvalidFileError, MvkubricError
from mvkubric.common.records import Record
from mvkubric.common.yaml_loading import load_yaml
from mvkubric.scene_specs.cameras.view_names import get_view_name
from mvkubric.scene_specs.layers import Layer
from mvkubric.scene_specs.recipe.fields import Matrix3, Row4
from mvkubric.scene_specs.recipe.schema import VisibilityRule
from mvkubric.scene_specs.track_motion import BENCHMARK_VIEW_COUNT

FORMAT_VERSION = 2  # Raise it when a dataset's files change. Format 2 added each trial's checksums.
CAMERA_TABLES = ("intrinsic_matrices", "extrinsic_matrices", "distortion_matrices", "camera_heights", "camera_widths")

type Matrix4 = tuple[Row4, Row4, Row4, Row4]


class UnsupportedFormatError(MvkubricError):
    """A trial that a later release wrote. It is not damaged, so it must never be repaired."""


class DepthCoding(Record):
    """How depth is stored: `scale` is the number of PNG codes per scene unit."""

    scale: PositiveFloat


class Evaluation(Record):
    """The cameras of a test trial's benchmark.

    Attributes:
        views: The names of the views that a tracker is given.
        chosen_by: The names of the views whose visibility selected the tracks and their query frames.
    """

    views: list[str]
    chosen_by: list[str]


class TrialMetadata(Record):
    """The validated keys of `metadata.yaml`. A published trial has only those without a default.

    Attributes:
        intrinsic_matrices: (3, 3) in pixels, by view name.
        extrinsic_matrices: World to camera, by view name: (4, 4), or (frames, 4, 4) if `moving_cams` is true.
        distortion_matrices: Distortion coefficients by view name. They are always zero.
        camera_heights: Image heights in pixels, by view name.
        camera_widths: Image widths in pixels, by view name.
        depth: The encoding of the depth maps.
        n_frames: The number of frames.
        num_cameras: The number of views.
        format_version: The version of the trial's file layout.
        moving_cams: Whether the extrinsics are given for each frame.
        shutter: The exposure time in frames; 0 means no motion blur.
        layers: The optional label layers that the trial has.
        fps: Frames per second.
        visibility_rule: The rule that gave `vis` in the track files.
        provenance: Free-form data on how the trial was made.
        evaluation: The benchmark's cameras, in a test trial that mvkubric wrote.
    """

    intrinsic_matrices: dict[str, Matrix3]
    extrinsic_matrices: dict[str, Matrix4 | tuple[Matrix4, ...]]
    distortion_matrices: dict[str, Any]
    camera_heights: dict[str, PositiveInt]
    camera_widths: dict[str, PositiveInt]
    depth: DepthCoding
    n_frames: Annotated[int, Field(ge=1, le=100_000)]
    num_cameras: Annotated[int, Field(ge=1, le=1000)]
    format_version: PositiveInt = 1
    moving_cams: bool = False
    shutter: float = 0
    layers: tuple[Layer, ...] = ()
    fps: PositiveFloat = 12
    visibility_rule: VisibilityRule = "kubric"
    provenance: Any = None
    evaluation: Evaluation | None = None

    @model_validator(mode="after")
    def _validate_camera_tables(self) -> Self:
        view_names = {get_view_name(view) for view in range(self.num_cameras)}
        for table in CAMERA_TABLES:
            if set(getattr(self, table)) != view_names:
                raise ValueError(
                    f"{table} must list view_0 to view_{self.num_cameras - 1}, since num_cameras is {self.num_cameras}"
                )
        expected_shape = (self.n_frames, 4, 4) if self.moving_cams else (4, 4)
        if any(np.shape(matrices) != expected_shape for matrices in self.extrinsic_matrices.values()):
            raise ValueError(f"extrinsic_matrices must be {expected_shape}, since moving_cams is {self.moving_cams}")
        return self

    def get_image_size(self, view_name: str) -> tuple[int, int]:
        """Return the width and height in pixels of the view named `view_name`, such as `view_0`."""
        return self.camera_widths[view_name], self.camera_heights[view_name]

    def get_provenance(self, key: str) -> Any:
        """Return the value of `key` in `provenance`, or None if there is none."""
        return self.provenance.get(key) if isinstance(self.provenance, dict) else None

    def get_evaluation_views(self, role: Literal["views", "chosen_by"]) -> list[int]:
        """Return the camera indices in the field `role` of `evaluation`. The published benchmark uses the first 4."""
        if self.evaluation is None:
            return list(range(min(self.num_cameras, BENCHMARK_VIEW_COUNT)))
        view_names = getattr(self.evaluation, role)
        return [view for view in range(self.num_cameras) if get_view_name(view) in view_names]


def parse_raw_metadata(content: bytes, location: str) -> dict[str, Any]:
    """Return every key of a `metadata.yaml`, not validated. The arguments are those of `parse_metadata`."""
    try:
        values = load_yaml(content, "the YAML")
    except MvkubricError as error:
        raise InvalidFileError.from_read_error(location, error) from None
    if not isinstance(values, dict):
        raise InvalidFileError(location, "cannot be read: it is not a YAML mapping")
    return values


def parse_metadata(content: bytes, location: str = "metadata.yaml") -> TrialMetadata:
    """Parse and validate a trial's `metadata.yaml`.

    Args:
        content: The file's bytes.
        location: The file's path, for error messages.

    Raises:
        InvalidFileError: The file is damaged.
        UnsupportedFormatError: Its `format_version` is later than this release's.
    """
    values = parse_raw_metadata(content, location)
    # Before validation, because a later format may have another schema.
    version = values.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UnsupportedFormatError(
            f"{location} has format_version {version}, and this release reads up to {FORMAT_VERSION}; upgrade mvkubric"
        )
    try:
        return TrialMetadata.model_validate(values)
    except ValidationError as error:
        first_error = error.errors()[0]
        key_path = ".".join(map(str, first_error["loc"]))
        raise InvalidFileError.from_read_error(location, ValueError(f"{key_path} {first_error['msg']}")) from None

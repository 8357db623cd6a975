"""A user's calibrated cameras: their schema, their scaling to a resolution, and the checks of their conventions."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from mvkubric.common.arrays import Floats, normalize_vectors
from mvkubric.scene_specs import dome
from mvkubric.scene_specs.cameras.projection import TO_BLENDER_AXES, make_camera
from mvkubric.scene_specs.recipe.fields import Integer, Matrix3, Row4, Section

type ImageSize = tuple[int, int]

MAX_CAMERA_DISTANCE = dome.RADIUS - 5
MIN_CAMERA_HEIGHT = 0.01
# As a fraction of the image's width or height. A real lens is within a few percent of the centre.
MAX_PRINCIPAL_POINT_OFFSET = 0.15
# Extrinsics are in another convention if, converted from it, they aim within the first angle of the origin, and that
# is closer by the second angle than they aim as given.
MAX_CONVERTED_AIM_DEGREES = 25
MIN_AIM_IMPROVEMENT_DEGREES = 15
# Inverting a matrix usually rolls the camera, so an upright camera needs stronger evidence.
MIN_UPRIGHT_AIM_IMPROVEMENT_DEGREES = 30
RAYS_PER_SIDE = 33
CONVENTION = "extrinsics map world to camera in OpenCV's axes (x right, y down, z forward), and the world's z points up"

ImageSide = Annotated[Integer, Field(ge=1, le=100_000)]


class Calibration(Section):
    """One calibrated camera. These checks apply to recorded recipes too, so they must never become stricter.

    Attributes:
        intrinsics: [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], in pixels.
        extrinsics: The world-to-camera matrix [R t], with or without its last row.
        image_size: The width and height that `intrinsics` refer to, if the user states them.
    """

    intrinsics: Matrix3
    extrinsics: Annotated[tuple[Row4, ...], Field(min_length=3, max_length=4)]
    image_size: tuple[ImageSide, ImageSide] | None = Field(None, exclude_if=lambda size: size is None)

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, values: object) -> object:
        if isinstance(values, Mapping):
            return {str(key).strip().lower(): value for key, value in values.items()}
        return values

    @model_validator(mode="after")
    def _validate_intrinsics(self) -> Self:
        (fx, skew, _), (lower_left, fy, _), last_row = self.intrinsics
        if skew or lower_left or last_row != (0, 0, 1) or min(fx, fy) < 1:
            raise ValueError("intrinsics must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], in pixels")
        return self

    @model_validator(mode="after")
    def _validate_extrinsics(self) -> Self:
        rotation, translation = np.hsplit(np.array(self.extrinsics[:3]), [3])
        is_rotation = np.allclose(rotation @ rotation.T, np.eye(3), atol=5e-3) and np.linalg.det(rotation) > 0
        if not is_rotation or self.extrinsics[3:] not in ((), ((0, 0, 0, 1),)):
            raise ValueError("extrinsics must be [R t] with R a rotation, and any fourth row must be [0, 0, 0, 1]")
        position = -(rotation.T @ translation).ravel()
        if not _is_valid_position(position):
            raise ValueError(
                f"a camera at {position.round(2).tolist()} is not above the floor z = 0 and within "
                f"{MAX_CAMERA_DISTANCE:g} of the origin; {CONVENTION}"
            )
        return self

    @property
    def principal_point(self) -> Floats:
        """(cx, cy), in pixels."""
        return np.array(self.intrinsics)[:2, 2]

    def get_rigid_extrinsics(self) -> Floats:
        """Return the extrinsics, (4, 4), with the nearest exact rotation.

        A calibration is printed to a few digits, and labels and renderers must agree on one rotation.
        """
        extrinsics = np.eye(4)
        extrinsics[:3] = self.extrinsics[:3]
        left_vectors, _, right_vectors = np.linalg.svd(extrinsics[:3, :3])
        extrinsics[:3, :3] = left_vectors @ right_vectors
        return extrinsics


def infer_image_size(cameras: Sequence[Calibration], candidates: Sequence[ImageSize]) -> ImageSize:
    """Return the (width, height) among `candidates` whose centre is nearest to the principal points of `cameras`."""
    return min(candidates, key=lambda size: sum(_compute_principal_point_offset(camera, size) for camera in cameras))


def scale_calibration(camera: Calibration, default_size: ImageSize, resolution: ImageSize) -> Calibration:
    """Return `camera` with the same field of view at another resolution.

    Args:
        camera: The camera as the user gave it.
        default_size: The width and height that its intrinsics refer to, unless it has an `image_size`.
        resolution: The width and height to render.

    Raises:
        ValueError: The intrinsics do not belong to that size, or `resolution` has another aspect ratio.
    """
    width, height = camera.image_size or default_size
    if not camera.image_size and _compute_principal_point_offset(camera, default_size) > MAX_PRINCIPAL_POINT_OFFSET:
        cx, cy = camera.principal_point
        raise ValueError(
            f"the principal point ({cx:g}, {cy:g}) is far from the centre of resolution [{width}, {height}], so the "
            f"intrinsics seem to be for an image of about {2 * cx:.0f} x {2 * cy:.0f}; set resolution to the "
            "calibrated size, or give the camera `image_size: [width, height]`"
        )
    new_width, new_height = resolution
    scales = np.array([new_width / width, new_height / height, 1])
    # Either side may have been rounded to whole pixels.
    if abs(scales[0] - scales[1]) * min(width, height) > 1:
        raise ValueError(
            f"the intrinsics are for {width} x {height} pixels, and resolution [{new_width}, {new_height}] has another "
            f"aspect ratio; use one such as [{new_width}, {round(height * scales[0])}]"
        )
    return Calibration(
        intrinsics=(scales[:, None] * camera.intrinsics).tolist(),
        extrinsics=camera.extrinsics,
        image_size=resolution if camera.image_size else None,
    )


def validate_convention(camera: Calibration) -> None:
    """Raise ValueError if the extrinsics of `camera` are camera-to-world or have OpenGL's axes.

    Whether the camera sees the objects does not tell: an inverted matrix puts it above them, looking obliquely down.
    """
    extrinsics = camera.get_rigid_extrinsics()
    inverse = np.linalg.inv(extrinsics)
    conversions = {
        "have OpenGL's or Blender's axes; negate their second and third rows for OpenCV's": TO_BLENDER_AXES
        @ extrinsics,
        "be camera-to-world; invert them to world-to-camera": inverse,
        "be camera-to-world with OpenGL's axes; invert them, then negate rows 2 and 3": TO_BLENDER_AXES @ inverse,
    }
    aim_degrees = _compute_aim_degrees(extrinsics)
    min_improvement = MIN_UPRIGHT_AIM_IMPROVEMENT_DEGREES if _is_upright(extrinsics) else MIN_AIM_IMPROVEMENT_DEGREES
    max_converted_degrees = min(MAX_CONVERTED_AIM_DEGREES, aim_degrees - min_improvement)
    for diagnosis, converted in conversions.items():
        position = np.linalg.inv(converted)[:3, 3]
        if _is_valid_position(position) and _compute_aim_degrees(converted) <= max_converted_degrees:
            raise ValueError(
                f"the camera looks {aim_degrees:.0f} degrees away from the scene, and its extrinsics seem to "
                f"{diagnosis}"
            )


def validate_field_of_view(camera: Calibration, resolution: ImageSize, half_width: float, height: float) -> None:
    """Raise ValueError if `camera` sees no part of the box that holds the objects.

    Args:
        camera: A camera whose intrinsics are in pixels of `resolution`.
        resolution: The image's width and height.
        half_width: The box spans this many scene units each way from the origin, in x and y.
        height: The box spans from the floor to this z.
    """
    pinhole = make_camera(resolution, np.array(camera.intrinsics), camera.get_rigid_extrinsics(), 1)
    position = pinhole.get_position(0)
    corners = np.array([[-half_width, -half_width, 0], [half_width, half_width, height]])
    # A box that is small in the image can lie between the rays.
    if pinhole.is_in_image(*pinhole.project(corners.mean(axis=0), 0)):
        return
    u, v = np.meshgrid(*(np.linspace(0, side, RAYS_PER_SIDE) for side in resolution))
    directions = pinhole.unproject(u, v, np.ones_like(u), 0).reshape(-1, 3) - position
    # The slab test: a ray intersects the box if it enters all three slabs before it leaves any.
    slab_distances = (corners[:, None] - position) / np.where(directions == 0, 1e-12, directions)
    entry_distances = slab_distances.min(axis=0).max(axis=1)
    exit_distances = slab_distances.max(axis=0).min(axis=1)
    if not (exit_distances > np.maximum(entry_distances, 0)).any():
        raise ValueError(
            f"the camera at {position.round(2).tolist()} sees none of the objects, which are within {half_width:g} of "
            f"the origin in x and y and below z = {height:g}; aim it at them. The {CONVENTION}"
        )


def _is_valid_position(position: Floats) -> bool:
    return bool(position[2] >= MIN_CAMERA_HEIGHT and np.linalg.norm(position) <= MAX_CAMERA_DISTANCE)


def _is_upright(extrinsics: Floats) -> bool:
    """Return whether the world's z axis points up in the image, to within 6 degrees."""
    right_component, down_component = extrinsics[:2, 2]
    return bool(abs(right_component) < -0.1 * down_component)


def _compute_aim_degrees(extrinsics: Floats) -> float:
    """Return the angle between the optical axis and the direction to the origin, whose camera coordinates are t."""
    return float(np.degrees(np.arccos(normalize_vectors(extrinsics[:3, 3])[2].clip(-1, 1))))


def _compute_principal_point_offset(camera: Calibration, size: ImageSize) -> float:
    return float(abs(camera.principal_point / size - 0.5).max())

"""Sampling a camera's path on the shell: the region within `cameras.distance` and `cameras.elevation`."""

import numpy as np
from numpy.random import Generator

from mvkubric.common.arrays import Floats
from mvkubric.scene_specs.recipe.schema import CameraSettings
from mvkubric.scene_specs.sampling import sample_in_disc

ENDPOINT_CANDIDATE_COUNT = 200


def sample_camera_path(rng: Generator, settings: CameraSettings, frame_count: int) -> tuple[Floats, Floats]:
    """Return a camera's world positions and look-at targets, as `settings.motion` describes.

    Each is (frame_count, 3), or (1, 3) if it is constant.
    """
    start = _sample_on_shell(rng, settings)[None]
    target = sample_in_disc(rng, settings.look_at_offset, 1)
    if settings.motion == "static":
        return start, target
    path_fractions = np.linspace(0, 1, frame_count)
    path_length = rng.uniform(*settings.travel)
    if settings.motion == "orbit":
        direction = rng.choice([-1, 1])
        orbit_radius = np.hypot(*start[0, :2])
        return rotate_about_z(start, path_fractions * direction * path_length / orbit_radius), target
    chord = _sample_chord(rng, settings, start, path_length)
    positions = start + path_fractions[:, None] * chord * min(path_length / np.linalg.norm(chord), 1)
    if settings.motion == "panning":
        # As in Kubric, the target crosses the origin halfway through the clip.
        return positions, target * (1 - 2 * path_fractions[:, None])
    return positions, target


def rotate_about_z(points: Floats, angles: Floats | float) -> Floats:
    """Return `points`, (count, 3), rotated about the world's z axis by `angles`, in radians, which broadcast."""
    x, y, z = points.T
    cosines = np.cos(angles)
    sines = np.sin(angles)
    return np.stack(np.broadcast_arrays(x * cosines - y * sines, x * sines + y * cosines, z), axis=-1)


def _sample_on_shell(rng: Generator, settings: CameraSettings) -> Floats:
    """Return a position, (3,), that is uniform in solid angle and in distance."""
    sin_elevation = rng.uniform(*np.sin(np.radians(settings.elevation)))
    azimuth = rng.uniform(0, 2 * np.pi)
    cos_elevation = np.sqrt(1 - sin_elevation**2)
    direction = np.array([cos_elevation * np.cos(azimuth), cos_elevation * np.sin(azimuth), sin_elevation])
    position: Floats = rng.uniform(*settings.distance) * direction
    return position


def _sample_chord(rng: Generator, settings: CameraSettings, start: Floats, min_length: float) -> Floats:
    """Return the shortest of some vectors from `start` to the shell that has `min_length`, or else the longest.

    A path of `min_length` along it therefore ends close to the shell.
    """
    chords = [_sample_on_shell(rng, settings) - start for _ in range(ENDPOINT_CANDIDATE_COUNT)]
    chords.sort(key=lambda chord: float(np.linalg.norm(chord)))
    return next((chord for chord in chords if np.linalg.norm(chord) >= min_length), chords[-1])

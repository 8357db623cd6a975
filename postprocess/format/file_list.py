"""The names of a trial's files. Any other file in a trial's directory belongs to the user."""

from itertools import product

from mvkubric.postprocess.format.frames import get_frame_path, list_frame_kinds
from mvkubric.postprocess.format.metadata import TrialMetadata

METADATA_FILE = "metadata.yaml"
CHECKSUM_FILE = "SHA256SUMS"
TRACKS_FILE = "pose3d.npz"
EVALUATION_FILES = ("pose3d_cached.npz", "pose3d_cached_100.npz")
SCENE_FILE = "scene.npz"
SURFACE_POINTS_FILE = "surface_points.npz"
OBJECTS_FILE = "objects.npz"


def list_trial_files(metadata: TrialMetadata, split: str) -> list[str]:
    """Return every file of a complete trial, as sorted POSIX paths relative to its `trial` directory.

    Args:
        metadata: The trial's `metadata.yaml`.
        split: The trial's split. Only the test split has evaluation tracks.
    """
    names = [METADATA_FILE, TRACKS_FILE]
    if metadata.format_version >= 2:
        names.append(CHECKSUM_FILE)
    if metadata.get_provenance("generator") == "mvkubric":
        names += [SCENE_FILE, SURFACE_POINTS_FILE]
    if split == "test":
        names += EVALUATION_FILES
    if "objects" in metadata.layers:
        names.append(OBJECTS_FILE)
    frames = product(list_frame_kinds(metadata.layers), range(metadata.num_cameras), range(metadata.n_frames))
    names += [get_frame_path(kind, view, frame) for kind, view, frame in frames]
    return sorted(names, key=lambda name: name.split("/"))

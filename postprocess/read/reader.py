"""Reads trials, ours or the published dataset's, from loose files or from shards."""

import io
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from mvkubric.common.arrays import Bools, Floats, Ints, Pixels
from mvkubric.common.errors import InvalidFileError, MvkubricError
from mvkubric.postprocess.format.file_list import (
    EVALUATION_FILES,
    METADATA_FILE,
    OBJECTS_FILE,
    SCENE_FILE,
    SURFACE_POINTS_FILE,
    TRACKS_FILE,
)
from mvkubric.postprocess.format.frames import FRAME_FORMATS, get_frame_path
from mvkubric.postprocess.format.metadata import TrialMetadata, parse_metadata, parse_raw_metadata
from mvkubric.postprocess.read.array_file import ArrayFile
from mvkubric.postprocess.read.selection import NumberSelection, parse_selection, select_scenes
from mvkubric.postprocess.store.manifest import DatasetManifest
from mvkubric.postprocess.store.trial_files import TrialFiles, locate_trials
from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.scene_specs.cameras.view_names import get_published_view_order, get_view_name
from mvkubric.scene_specs.layers import Layer
from mvkubric.scene_specs.scene import Scene
from mvkubric.scene_specs.splits import SceneKey

DECODING_THREAD_COUNT = 4


@dataclass(frozen=True, eq=False)
class Tracks:
    """3D point tracks, in the selected frames and views of a trial.

    Attributes:
        positions: (frames, tracks, 3) float64 world positions in scene units. The floor is z = 0.
        visible: (frames, tracks, views) bool.
        names: (tracks,) str.
    """

    positions: Floats
    visible: Bools
    names: NDArray[np.str_]

    @property
    def queries(self) -> Ints:
        """(tracks,) int64: the index of the first selected frame in which a selected view sees the track, or -1."""
        is_visible = self.visible.any(axis=2)
        return np.where(is_visible.any(axis=0), is_visible.argmax(axis=0), -1)


@dataclass(frozen=True, eq=False)
class Trial:
    """One scene of a dataset, restricted to a selection of views and frames.

    The `views` and `frames` axes of every array follow the selection, in its order. Files are read on each call, and
    a missing or damaged file raises `MvkubricError` with its path.

    Attributes:
        key: The trial's `split` and `id`. As a string it is, for example, `train/31`.
        files: The trial's files, loose or in a shard.
    """

    key: SceneKey
    files: TrialFiles
    _selected_views: tuple[int, ...] | None = None
    _selected_frames: tuple[int, ...] | None = None

    def select(self, cameras: NumberSelection = None, frames: NumberSelection = None) -> Trial:
        """Return this trial with another selection. Indices refer to the whole trial, not to the current selection.

        Args:
            cameras: Camera indices, as a text such as `0-3,7` or as integers in any order. None keeps the selection.
            frames: Frame indices, in the same forms.
        """
        return replace(
            self,
            _selected_views=parse_selection("cameras", cameras) or self._selected_views,
            _selected_frames=parse_selection("frames", frames) or self._selected_frames,
        )

    @cached_property
    def metadata(self) -> TrialMetadata:
        """The validated `metadata.yaml` of the whole trial, with attributes such as `n_frames` and `fps`."""
        return parse_metadata(self._read_file(METADATA_FILE), self.files.get_location(METADATA_FILE))

    @cached_property
    def raw_metadata(self) -> dict[str, Any]:
        """Every key of `metadata.yaml`, including those that mvkubric does not use."""
        return parse_raw_metadata(self._read_file(METADATA_FILE), self.files.get_location(METADATA_FILE))

    @property
    def views(self) -> tuple[int, ...]:
        """The indices of the selected cameras."""
        return self._resolve_selection("camera", self._selected_views, self.metadata.num_cameras)

    @property
    def frames(self) -> tuple[int, ...]:
        """The indices of the selected frames."""
        return self._resolve_selection("frame", self._selected_frames, self.metadata.n_frames)

    @cached_property
    def cameras(self) -> tuple[Camera, ...]:
        """One camera for each selected view.

        Each has `size`, (width, height) in pixels; `intrinsics`, (3, 3) float64 in pixels, with the first pixel's
        centre at (0.5, 0.5); and `extrinsics`, (frames, 4, 4) float64, from world to camera in OpenCV's axes.
        """
        metadata = self.metadata
        cameras = []
        for view_name in map(get_view_name, self.views):
            intrinsics = np.array(metadata.intrinsic_matrices[view_name])
            extrinsics = np.broadcast_to(metadata.extrinsic_matrices[view_name], (metadata.n_frames, 4, 4))
            cameras.append(Camera(metadata.get_image_size(view_name), intrinsics, extrinsics[list(self.frames)]))
        return tuple(cameras)

    @property
    def has_side_files(self) -> bool:
        """Whether the trial has `scene.npz`. Published and imported trials have no side files."""
        return self.files.has_file(SCENE_FILE)

    def images(self) -> Pixels:
        """Return the sRGB images, (views, frames, height, width, 3) uint8."""

        def decode_into(rgba: Pixels, output: Pixels) -> None:
            for channel in range(3):  # Several times faster than one copy with a stride of 3 bytes.
                output[..., channel] = rgba[..., channel]

        return self._read_frames("img", decode_into)

    def depths(self) -> Floats:
        """Return z-depth through the pixel centres in scene units, (views, frames, height, width) float32.

        0 marks an invalid depth.
        """
        scale = np.float32(self.metadata.depth.scale)
        return self._read_frames("depth", lambda codes, output: np.divide(codes, scale, out=output))

    def segmentation(self) -> Ints:
        """Return instance ids, (views, frames, height, width) uint16. 0 is the background.

        It needs the `segmentation` layer.
        """
        return self._read_layer("segmentation")

    def flow(self, backward: bool = False) -> Floats:
        """Return optical flow in pixels right and down, (views, frames, height, width, 2) float32; NaN if invalid.

        It needs the `forward_flow` or the `backward_flow` layer.

        Args:
            backward: Whether the flow is to the previous frame, not the next. That is the adjacent frame of the
                whole trial, whichever frames are selected.
        """
        return self._read_layer("backward_flow" if backward else "forward_flow")

    def normals(self) -> Floats:
        """Return unit shading normals in world coordinates, (views, frames, height, width, 3) float32.

        It needs the `normals` layer.
        """
        return self._read_layer("normals")

    def objects(self) -> dict[str, NDArray[Any]]:
        """Return the objects' poses and bounding boxes. It needs the `objects` layer.

        Returns:
            `instance_ids`, (objects,) int64; `assets`, (objects,) str; `scales`, (objects,) float64; `poses`,
            (frames, objects, 4, 4) float64, from scaled object coordinates to the world; `boxes_3d`,
            (frames, objects, 8, 3), the corners of oriented boxes in scene units; and `boxes_2d`,
            (frames, objects, views, 4) float32, the left, top, right and bottom in pixels, or NaN if not visible.
        """
        self._require_layer("objects")
        array_file = open_array_file(self, OBJECTS_FILE)
        arrays = dict(array_file.arrays)
        frames_shape = (self.metadata.n_frames, array_file.get_array("instance_ids").size)
        item_shapes = {"poses": (4, 4), "boxes_3d": (8, 3), "boxes_2d": (self.metadata.num_cameras, 4)}
        for name, item_shape in item_shapes.items():
            array = array_file.get_array(name, (*frames_shape, *item_shape), np.floating)
            arrays[name] = array[list(self.frames)]
        arrays["boxes_2d"] = arrays["boxes_2d"][:, :, list(self.views)]
        return arrays

    def tracks(self) -> Tracks:
        """Return the tracks of the surface points that move."""
        return self._read_tracks(TRACKS_FILE)

    def evaluation_tracks(self, small: bool = False) -> Tracks:
        """Return a test trial's 512 evaluation tracks. Before its query frame, a track is NaN and not visible.

        Args:
            small: Whether to return only the standard subset of 100.
        """
        if self.key.split != "test":
            raise MvkubricError(f"{self.key} has no evaluation tracks; only the test split does")
        return self._read_tracks(EVALUATION_FILES[small])

    def surface_tracks(self) -> Tracks:
        """Return the tracks of all surface points, static ones too. It needs the side files.

        A track's name is its instance id; `0` is the floor.
        """
        scene = self.read_scene()
        metadata = self.metadata
        array_file = open_array_file(self, SURFACE_POINTS_FILE)
        shape = (metadata.n_frames, len(scene.points.instance_ids), metadata.num_cameras)
        visible = array_file.get_array(f"vis_{metadata.visibility_rule}", shape, np.bool_)
        frames = list(self.frames)
        return Tracks(
            positions=scene.compute_tracks()[frames],
            visible=visible[frames][..., list(self.views)],
            names=scene.points.instance_ids.astype(str),
        )

    def project(self, positions: Floats) -> tuple[Floats, Floats]:
        """Project world positions into the selected views.

        Args:
            positions: (frames, tracks, 3) in scene units. If the cameras move, it must have every selected frame.

        Returns:
            Pixel coordinates (x, y), (frames, tracks, views, 2) float64, with the first pixel's centre at (0.5, 0.5);
            and z-depth in scene units, (frames, tracks, views) float64, which is negative behind the camera.
        """
        positions = np.asarray(positions)
        if positions.ndim != 3 or positions.shape[2] != 3:
            raise MvkubricError(f"positions has shape {positions.shape}; it must be (frames, tracks, 3)")
        if not self.metadata.moving_cams:
            projections = [camera.project(positions, 0) for camera in self.cameras]
        elif len(positions) == len(self.frames):
            projections = [camera.project_tracks(positions) for camera in self.cameras]
        else:
            raise MvkubricError(
                f"positions has {len(positions)} frames, and the cameras of {self.key} move; "
                f"give positions for its {len(self.frames)} frames"
            )
        pixels, depths = zip(*projections, strict=True)
        return np.stack(pixels, axis=2), np.stack(depths, axis=2)

    def read_frame(self, kind: str, view: int, frame: int) -> NDArray[Any]:
        """Return the stored codes of one PNG file, (height, width) or (height, width, channels), uint8 or uint16.

        Args:
            kind: `img`, `depth`, or the name of a layer.
            view: A camera index of the whole trial.
            frame: A frame index of the whole trial.
        """
        if kind not in FRAME_FORMATS:
            raise MvkubricError(f"kind is {kind!r}; it must be one of {', '.join(FRAME_FORMATS)}")
        self._resolve_selection("camera", (view,), self.metadata.num_cameras)
        name = get_frame_path(kind, view, frame)
        width, height = self.metadata.get_image_size(get_view_name(view))
        frame_format = FRAME_FORMATS[kind]
        codes: NDArray[Any] = self._parse_file(name, imagecodecs.png_decode)
        if codes.shape != (height, width, *frame_format.code_channels) or codes.dtype != frame_format.code_dtype:
            raise InvalidFileError(self.files.get_location(name), f"is not {width}x{height} {frame_format.description}")
        return codes

    def read_arrays(self, name: str) -> dict[str, NDArray[Any]]:
        """Return the arrays of an `.npz` file as they are stored, ignoring the selection.

        Args:
            name: The file's name in the trial, such as `pose3d.npz`.
        """
        return self._parse_file(name, lambda content: dict(np.load(io.BytesIO(content))))

    def read_scene(self) -> Scene:
        """Return the scene's assets, poses, cameras and surface points, ignoring the selection.

        It needs the side files.
        """
        if not self.has_side_files:
            raise MvkubricError(f"this needs the side files that mvkubric writes, and {self.key} has no {SCENE_FILE}")
        return self._parse_file(SCENE_FILE, lambda content: Scene.load(io.BytesIO(content)))

    def _resolve_selection(self, axis_name: str, selection: tuple[int, ...] | None, count: int) -> tuple[int, ...]:
        if selection is None:
            return tuple(range(count))
        for index in selection:
            if not 0 <= index < count:
                raise MvkubricError(f"{self.key} has no {axis_name} {index}; it has 0-{count - 1}")
        return selection

    def _require_layer(self, layer: Layer) -> None:
        if layer not in self.metadata.layers:
            raise MvkubricError(f"{self.key} has no {layer} layer; generate it with --set layers={layer}")

    def _read_file(self, name: str) -> bytes:
        """Return the bytes of the file `name`. Every read goes through here, so that `verify` can check each one."""
        return self.files.read_file(name)

    def _parse_file[Parsed](self, name: str, parse: Callable[[bytes], Parsed]) -> Parsed:
        content = self._read_file(name)
        try:
            return parse(content)
        except Exception as error:  # On damaged bytes, decoders raise exceptions of many unrelated types.
            raise InvalidFileError.from_read_error(self.files.get_location(name), error) from None

    def _read_tracks(self, file_name: str) -> Tracks:
        array_file = open_array_file(self, file_name)
        view_count = self.metadata.num_cameras
        names = array_file.get_array("keypoints").ravel()
        leading_shape = (1, self.metadata.n_frames, len(names))
        pose = array_file.get_array("pose", (*leading_shape, 3), np.floating)
        vis = array_file.get_array("vis", (*leading_shape, view_count), np.bool_)
        frames = list(self.frames)
        # The file's camera axis sorts the view names as text.
        columns = np.argsort(get_published_view_order(view_count))[list(self.views)]
        return Tracks(pose[0, frames], vis[0, frames][..., columns], names)

    def _read_layer(self, layer: Layer) -> NDArray[Any]:
        self._require_layer(layer)
        decode = FRAME_FORMATS[layer].decode
        return self._read_frames(layer, lambda codes, output: np.copyto(output, decode(codes)))

    def _read_frames(self, kind: str, decode_into: Callable[[NDArray[Any], NDArray[Any]], object]) -> NDArray[Any]:
        """Return the selected frames of one kind. `decode_into(codes, output)` fills one frame of the result."""
        sizes = {camera.size for camera in self.cameras}
        if len(sizes) > 1:
            raise MvkubricError(f"the cameras of {self.key} differ in size, {sorted(sizes)}; select those of one size")
        width, height = sizes.pop()
        views = self.views
        frames = self.frames
        frame_format = FRAME_FORMATS[kind]
        shape = (len(views), len(frames), height, width, *frame_format.value_channels)
        values = np.empty(shape, frame_format.value_dtype)

        def load_frame(index: tuple[int, ...]) -> None:
            view_index, frame_index = index
            decode_into(self.read_frame(kind, views[view_index], frames[frame_index]), values[index])

        with ThreadPoolExecutor(DECODING_THREAD_COUNT) as pool:
            list(pool.map(load_frame, np.ndindex(len(views), len(frames))))
        return values


@dataclass(frozen=True, eq=False)
class Trials:
    """The selected trials of a dataset, in the order of their ids. It supports `len`, iteration and indexing.

    Attributes:
        root: The dataset directory.
    """

    root: Path
    _trials: Sequence[Trial]

    @cached_property
    def _trials_by_name(self) -> dict[str, Trial]:
        return {str(trial.key): trial for trial in self._trials}

    @property
    def keys(self) -> list[SceneKey]:
        """The `split` and `id` of each trial."""
        return [trial.key for trial in self._trials]

    def __len__(self) -> int:
        """Return the number of trials."""
        return len(self._trials)

    def __getitem__(self, index: int | str | SceneKey) -> Trial:
        """Return one trial.

        Args:
            index: Its index in this sequence, its key, or its name, such as `train/31`.
        """
        trial = self._trials_by_name.get(str(index)) if isinstance(index, str | SceneKey) else self._trials[index]
        if trial is None:
            raise MvkubricError(f"{self.root} has no trial {index}")
        # A copy, so that its cached properties are freed with it and memory stays constant over an epoch.
        return replace(trial, files=replace(trial.files))

    def __iter__(self) -> Iterator[Trial]:
        """Iterate over the trials."""
        return (self[index] for index in range(len(self)))


def open_array_file(trial: Trial, name: str) -> ArrayFile:
    """Read the `.npz` file `name` of `trial`."""
    return ArrayFile(trial.files.get_location(name), trial.read_arrays(name))


def open_trials(
    root: Path, scenes: str | None = None, cameras: NumberSelection = None, frames: NumberSelection = None
) -> Trials:
    """Locate a dataset's trials, without reading them.

    Args:
        root: The dataset directory.
        scenes: A split's name, a text such as `test=1-30,train=31`, or None for all.
        cameras: Camera indices, as a text such as `0-3,7` or as integers in any order. None selects all.
        frames: Frame indices, in the same forms.
    """
    DatasetManifest.check_format(root)
    selected_views = parse_selection("cameras", cameras)
    selected_frames = parse_selection("frames", frames)
    files_by_key = locate_trials(root)
    keys = select_scenes(root, files_by_key, scenes)
    if not keys:
        description = f"{scenes} trial" if scenes else "trial"
        raise MvkubricError(f"{root} holds no {description}, loose or in data/*.tar")
    return Trials(root, [Trial(key, files_by_key[key], selected_views, selected_frames) for key in keys])

"""A web server that shows a trial in 3D: its cameras with their images, its fused depth maps, and its tracks."""

import math
import threading
import time
from functools import lru_cache, partial

import numpy as np
import viser
from viser.transforms import SO3

from mvkubric.postprocess.read.reader import Trial
from mvkubric.postprocess.visualize.overlay import make_track_colours, select_moving_tracks
from mvkubric.postprocess.visualize.point_cloud import PointCloud, fuse_depth_maps

HOST = "127.0.0.1"
TRACK_COUNT = 400
TRAIL_FRAME_COUNT = 8
CACHED_FRAME_COUNT = 48
OCCLUDED_GREY_LEVEL = 110
FRUSTUM_COLOUR = (230, 230, 230)


class Viewer:
    """Starts a server on loopback.

    Args:
        trial: The trial, with the views and frames to show selected.
        port: The TCP port. If it is in use, the next free one is used.

    Attributes:
        url: The address that the server listens on.
    """

    def __init__(self, trial: Trial, port: int) -> None:
        self._trial = trial
        tracks = trial.tracks()
        track_indices = select_moving_tracks(tracks, TRACK_COUNT)
        self._positions = tracks.positions[:, track_indices].astype(np.float32)
        self._visible = tracks.visible[:, track_indices].any(axis=2)
        self._colours = make_track_colours(len(track_indices))
        self._get_point_cloud = lru_cache(CACHED_FRAME_COUNT)(partial(fuse_depth_maps, trial))
        self._get_point_cloud(0)  # Raises for a damaged trial before the server starts.
        self._update_lock = threading.Lock()

        self._server = viser.ViserServer(HOST, port, label=str(trial.key), verbose=False)
        self.url = f"http://{HOST}:{self._server.get_port()}"
        self._server.scene.set_up_direction("+z")
        self._server.initial_camera.position = (13, -13, 12)
        self._server.initial_camera.look_at = (0, 0, 1)

        gui = self._server.gui
        gui.configure_theme(dark_mode=True, show_share_button=False, show_logo=False)
        self._frame_slider = gui.add_slider("Frame", min=0, max=max(len(trial.frames) - 1, 1), step=1, initial_value=0)
        self._play_checkbox = gui.add_checkbox("Play", False)
        self._depth_checkbox = gui.add_checkbox("Depth", True)
        self._tracks_checkbox = gui.add_checkbox("Tracks", True)
        self._cameras_checkbox = gui.add_checkbox("Cameras", True)
        self._status_text = gui.add_markdown("")
        for control in (self._frame_slider, self._depth_checkbox, self._tracks_checkbox, self._cameras_checkbox):
            control.on_update(lambda _: self._update_scene())
        self._update_scene()

    def serve_forever(self) -> None:
        """Advance the frame while "Play" is checked, until the process is interrupted."""
        try:
            while True:
                time.sleep(1 / self._trial.metadata.fps)
                if self._play_checkbox.value:
                    next_index = (self._frame_slider.value + 1) % len(self._trial.frames)
                    self._frame_slider.value = next_index  # type: ignore[misc]  # mypy misses viser's setter.
        finally:
            self._server.stop()

    def _update_scene(self) -> None:
        with self._update_lock, self._server.atomic():
            frame_index = min(int(self._frame_slider.value), len(self._trial.frames) - 1)
            point_cloud = self._get_point_cloud(frame_index)
            self._update_depth(point_cloud)
            self._update_tracks(frame_index)
            self._update_cameras(frame_index, point_cloud)
            visible = self._visible[frame_index]
            self._status_text.content = (
                f"Frame {self._trial.frames[frame_index]}: "
                f"{visible.sum()} of the {len(visible)} tracks shown are visible to a camera."
            )

    def _update_depth(self, point_cloud: PointCloud) -> None:
        self._server.scene.add_point_cloud(
            "/depth",
            point_cloud.points,
            point_cloud.colours,
            point_size=25 / math.sqrt(len(point_cloud.points) + 1),
            precision="float32",
            visible=self._depth_checkbox.value,
        )

    def _update_tracks(self, frame_index: int) -> None:
        is_enabled = self._tracks_checkbox.value
        colours = np.where(self._visible[frame_index, :, None], self._colours, OCCLUDED_GREY_LEVEL).astype(np.uint8)
        self._server.scene.add_point_cloud(
            "/tracks", self._positions[frame_index], colours, point_size=0.1, point_shape="circle", visible=is_enabled
        )
        trail_frames = np.maximum(np.arange(frame_index - TRAIL_FRAME_COUNT, frame_index + 1), 0)
        trails = self._positions[trail_frames]
        segments = np.stack([trails[:-1], trails[1:]], axis=2).reshape(-1, 2, 3)
        endpoint_colours = np.tile(colours[:, None], (TRAIL_FRAME_COUNT, 2, 1))
        self._server.scene.add_line_segments("/trails", segments, endpoint_colours, visible=is_enabled)

    def _update_cameras(self, frame_index: int, point_cloud: PointCloud) -> None:
        for view, camera, image in zip(self._trial.views, self._trial.cameras, point_cloud.images, strict=True):
            width, height = camera.size
            camera_to_world_rotation = camera.extrinsics[frame_index, :3, :3].T
            self._server.scene.add_camera_frustum(
                f"/cameras/{view}",
                fov=2 * math.atan(height / 2 / camera.intrinsics[1, 1]),
                aspect=width / height,
                scale=1,
                color=FRUSTUM_COLOUR,
                image=image,
                wxyz=SO3.from_matrix(camera_to_world_rotation).wxyz,
                position=camera.get_position(frame_index),
                visible=self._cameras_checkbox.value,
            )

"""Drawing tracks onto a trial's images."""

import colorsys
import math

import numpy as np
from PIL import Image, ImageDraw

from mvkubric.common.arrays import Ints, Pixels
from mvkubric.postprocess.read.reader import Tracks, Trial
from mvkubric.scene_specs.track_motion import compute_visible_path_lengths

TRACK_COUNT = 90
TRAIL_FRAME_COUNT = 4
MAX_COLUMNS_OF_SMALL_GRID = 5
SUPERSAMPLING = 2  # Pillow does not antialias lines, so panels are drawn larger and then reduced.
HUE_STEP = 0.618  # The golden ratio gives consecutive tracks distant hues.


def select_moving_tracks(tracks: Tracks, count: int) -> Ints:
    """Return the sorted indices of about `count` tracks, from the half with the longest visible paths."""
    path_lengths = compute_visible_path_lengths(tracks.positions, tracks.visible)
    candidate_count = max(len(tracks.names) // 2, 1)
    candidates = np.argsort(-path_lengths)[:candidate_count]
    # Tracks are stored object by object, so a constant stride samples every object.
    stride = max(len(candidates) // count, 1)
    return np.sort(candidates)[::stride]


def make_track_colours(count: int) -> Pixels:
    """Return distinct 8-bit RGB colours, (count, 3)."""
    colours = [colorsys.hsv_to_rgb(index * HUE_STEP % 1, 0.85, 1) for index in range(count)]
    return np.array(np.multiply(255, colours).reshape(-1, 3), np.uint8)


class TrackOverlay:
    """A grid with one panel for each view. A track has one colour in all views, and is drawn while it is visible.

    Args:
        trial: The trial, with the views and frames to draw selected.
        panel_width: The width of one view in pixels.

    Attributes:
        size: The (width, height) of the grid in pixels.
    """

    def __init__(self, trial: Trial, panel_width: int) -> None:
        self._trial = trial
        tracks = trial.tracks()
        track_indices = select_moving_tracks(tracks, TRACK_COUNT)
        self._pixels, _ = trial.project(tracks.positions[:, track_indices])
        self._visible = tracks.visible[:, track_indices]
        self._colours = [tuple(colour) for colour in make_track_colours(len(track_indices)).tolist()]

        view_count = len(trial.views)
        max_column_count = max(MAX_COLUMNS_OF_SMALL_GRID, math.isqrt(view_count))
        row_count = math.ceil(view_count / max_column_count)
        self._column_count = math.ceil(view_count / row_count)
        image_width, image_height = trial.cameras[0].size
        self._panel_width = panel_width
        # H.264 with 4:2:0 chroma needs an even height.
        self._panel_height = max(round(panel_width * image_height / image_width / 2), 1) * 2
        self.size = (self._column_count * panel_width, row_count * self._panel_height)

    def draw_frame(self, frame_index: int) -> Image.Image:
        """Return the RGB grid at `frame_index`, an index into the trial's selected frames."""
        grid = Image.new("RGB", self.size)
        for view_index in range(len(self._trial.views)):
            row, column = divmod(view_index, self._column_count)
            panel = self._draw_panel(view_index, frame_index)
            grid.paste(panel, (column * self._panel_width, row * self._panel_height))
        return grid

    def _draw_panel(self, view_index: int, frame_index: int) -> Image.Image:
        rgba = self._trial.read_frame("img", self._trial.views[view_index], self._trial.frames[frame_index])
        image = Image.fromarray(rgba).convert("RGB")
        panel = image.resize((SUPERSAMPLING * self._panel_width, SUPERSAMPLING * self._panel_height))

        trail_frames = slice(max(frame_index - TRAIL_FRAME_COUNT, 0), frame_index + 1)
        visible = self._visible[trail_frames, :, view_index]
        trails = self._pixels[trail_frames, :, view_index] * np.divide(panel.size, image.size)
        canvas = ImageDraw.Draw(panel)
        for track_index in np.flatnonzero(visible[-1]):
            colour = self._colours[track_index]
            trail = trails[visible[:, track_index], track_index]
            canvas.line(trail.ravel().tolist(), fill=colour, width=2)
            canvas.circle(tuple(trail[-1]), radius=4, fill=colour, outline="black")
        return panel.reduce(SUPERSAMPLING)

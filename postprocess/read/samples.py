"""Trials as training samples of a fixed shape."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mvkubric.common.arrays import Ints
from mvkubric.common.errors import MvkubricError
from mvkubric.postprocess.read.reader import Tracks, Trial, Trials
from mvkubric.scene_specs.sampling import make_keyed_rng
from mvkubric.scene_specs.track_motion import find_trackable_points

MAX_ATTEMPTS = 20


@dataclass(frozen=True, eq=False)
class Samples:
    """A map-style dataset for PyTorch's `DataLoader`, or any loader that needs only `len` and indexing.

    A sample depends only on its index and `seed`, so it is the same in every worker process.

    Attributes:
        trials: The result of `mvkubric.open`. Its selection gives the views and frames of each sample.
        tracks: The number of tracks in each sample. They are distinct, and each is visible in at least two frames.
        seed: Seeds the selection of tracks. Use another for each epoch.
        static: Whether to sample static points too, such as the floor's. It needs the side files.
    """

    trials: Trials
    tracks: int = 512
    seed: int = 0
    static: bool = False

    def __post_init__(self) -> None:
        if self.tracks < 1:
            raise MvkubricError(f"tracks is {self.tracks}; it must be at least 1")

    def __len__(self) -> int:
        """Return the number of samples, which is the number of trials."""
        return len(self.trials)

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Return one sample. A trial with too few usable tracks is replaced by a random other one.

        Args:
            index: The trial's index in `trials`.

        Returns:
            `scene`, the trial's name; `images`, (views, frames, height, width, 3) uint8 sRGB; `depths`,
            (views, frames, height, width) float32 z-depth in scene units; `intrinsics`, (views, 3, 3) float32 in
            pixels; `extrinsics`, (views, frames, 4, 4) float32, from world to camera; `positions`,
            (frames, tracks, 3) float32 in scene units; `visible`, (frames, tracks, views) bool; and `queries`,
            (tracks,) int64, the first frame in which each track is visible.
        """
        rng = make_keyed_rng("sample", self.seed, index)
        trial = self.trials[index]
        for _ in range(MAX_ATTEMPTS):
            tracks = trial.surface_tracks() if self.static else trial.tracks()
            usable_indices = np.flatnonzero(find_trackable_points(tracks.visible))
            if len(usable_indices) >= self.tracks:
                return _read_sample(trial, tracks, rng.choice(usable_indices, self.tracks, replace=False))
            trial = self.trials[int(rng.integers(len(self)))]
        raise MvkubricError(
            f"tracks is {self.tracks}, and {MAX_ATTEMPTS} consecutive trials have fewer that are visible in two "
            "frames; ask for fewer tracks, or select more cameras or frames"
        )


def _read_sample(trial: Trial, tracks: Tracks, track_indices: Ints) -> dict[str, Any]:
    return {
        "scene": str(trial.key),
        "images": trial.images(),
        "depths": trial.depths(),
        "intrinsics": np.array([camera.intrinsics for camera in trial.cameras], np.float32),
        "extrinsics": np.array([camera.extrinsics for camera in trial.cameras], np.float32),
        "positions": tracks.positions[:, track_indices].astype(np.float32),
        "visible": tracks.visible[:, track_indices],
        "queries": tracks.queries[track_indices],
    }

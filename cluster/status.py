"""The state of a run, read from the dataset's files."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from mvkubric.common.errors import MvkubricError
from mvkubric.postprocess.format.frames import get_frame_path
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.layout import DatasetLayout
from mvkubric.postprocess.store.loose_trials import STAGED_TRIAL
from mvkubric.postprocess.store.run_state import read_failure_reasons
from mvkubric.scene_specs.splits import SPLITS, SceneKey, format_scenes

MAX_WATCHED_SCENES = 64  # On a cluster, a few running scenes are enough to keep a progress bar moving.


@dataclass(frozen=True)
class Status:
    """The state of a dataset's latest run.

    Attributes:
        total: How many scenes the run asked for.
        done: How many of them exist.
        running: The scenes that a worker is generating now.
        failed: The reason for each scene that failed and is not running.
        missing: The scenes that do not exist, as `--scenes` takes them.
        scenes_per_hour: The run's rate, or None before its first scene.
        seconds_left: The time to its end at that rate, or None if nothing is running.
    """

    total: int
    done: int
    running: list[str]
    failed: dict[str, str]
    missing: str
    scenes_per_hour: float | None
    seconds_left: float | None


def get_status(root: Path) -> Status:
    """Return the state of the latest run in the dataset at `root`."""
    store = DatasetStore(root)
    run = store.get_latest_run()
    requested_scenes = run.recipe.splits.list_scenes()
    missing_scenes = set(requested_scenes) - store.list_present_scenes()
    running_scenes = missing_scenes.intersection(key for key, _ in store.layout.staging_area.list_active_directories())
    waiting_scenes = missing_scenes - running_scenes
    failure_reasons = sorted(read_failure_reasons(store.layout).items())

    done_count = len(requested_scenes) - len(missing_scenes)
    generated_count = done_count - run.done_at_start
    # Publishing a trial updates the modification time of its split's directory.
    change_times = [(root / split).stat().st_mtime for split in SPLITS if (root / split).is_dir()]
    elapsed_seconds = max(change_times, default=0) - run.started
    scenes_per_second = generated_count / elapsed_seconds if generated_count > 0 and elapsed_seconds > 0 else None
    return Status(
        total=len(requested_scenes),
        done=done_count,
        running=[str(key) for key in sorted(running_scenes)],
        failed={str(key): reason for key, reason in failure_reasons if key in waiting_scenes},
        missing=format_scenes(missing_scenes),
        scenes_per_hour=scenes_per_second * 3600 if scenes_per_second else None,
        seconds_left=len(missing_scenes) / scenes_per_second if scenes_per_second and running_scenes else None,
    )


def count_staged_scenes(layout: DatasetLayout, frame_count: int) -> float:
    """Return the sum of the rendered fractions of the running scenes, which have `frame_count` frames each."""
    rendered_count = 0
    for _, staging_directory in islice(layout.staging_area.list_active_directories(), MAX_WATCHED_SCENES):
        image_directory = (staging_directory / STAGED_TRIAL / get_frame_path("img", 0, 0)).parent
        with suppress(FileNotFoundError):
            rendered_count += len(list(image_directory.iterdir()))
    return rendered_count / frame_count


def make_incomplete_run_error(
    layout: DatasetLayout, missing_scenes: list[SceneKey], cause: str | None
) -> MvkubricError:
    """Return the error of a run that ends with `missing_scenes`. Without a `cause`, it gives a logged failure."""
    if cause is None:
        reasons = read_failure_reasons(layout)
        cause = next((f"{key}: {reasons[key]}" for key in missing_scenes if key in reasons), "the run ended early")
    logs = f" The logs are in {layout.failure_log_directory}." if layout.failure_log_directory.exists() else ""
    return MvkubricError(
        f"{cause}. Missing: {format_scenes(missing_scenes)}.{logs} The same command again generates only those"
    )

"""Running a plan on Ray. The scheduler is a child process, so it does not affect a Ray in the caller's process."""

import os
import sys
from collections.abc import Generator
from pathlib import Path
from uuid import uuid4

from mvkubric.cluster.launch.job_process import ProcessSpec, stream_job_results
from mvkubric.cluster.options import RunOptions
from mvkubric.cluster.plan import RunPlan
from mvkubric.common.records import Record
from mvkubric.scene_specs.assets.records import SourceRecord
from mvkubric.scene_specs.engines import Engine
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.job_protocol import SHUTDOWN_TIMEOUT_SECONDS
from mvkubric.worker.jobs import SceneResult


class ScheduleJob(Record):
    """The job of the scheduler's process.

    Attributes:
        root: The dataset's directory.
        recipe: Its recipe, with the scenes to generate.
        engine: The engine to render with.
        recorded_assets: The asset lists that the dataset samples from.
        marker: A new file in the dataset, by which a node shows that it sees the same directory.
        options: Where and how the scenes are generated.
    """

    root: Path
    recipe: Recipe
    engine: Engine
    recorded_assets: dict[str, SourceRecord]
    marker: Path
    options: RunOptions


class SchedulerEvent(Record):
    """A `note` for the user, a `scene` that was generated with its `result`, or neither: a heartbeat."""

    note: str | None = None
    scene: SceneKey | None = None
    result: SceneResult | None = None


def execute_on_ray(plan: RunPlan, options: RunOptions) -> Generator[SchedulerEvent]:
    """Generate the missing scenes of `plan`, and yield an event at least once a second.

    Raises:
        JobError: If the scheduler stops early.
    """
    layout = plan.store.layout
    marker = layout.state_directory / f"marker-{uuid4().hex[:8]}"
    job = ScheduleJob(
        root=layout.root,
        recipe=plan.recipe.with_scenes(plan.missing_scenes),
        engine=plan.engine,
        recorded_assets=plan.manifest.assets,
        marker=marker,
        options=options,
    )
    command = [sys.executable, "-P", "-m", "mvkubric.cluster.executors.ray_session"]
    marker.touch()
    try:
        yield from stream_job_results(ProcessSpec(command, os.environ, SHUTDOWN_TIMEOUT_SECONDS), job, SchedulerEvent)
    finally:
        marker.unlink(missing_ok=True)

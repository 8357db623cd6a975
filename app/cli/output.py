"""What the commands print. Libraries are imported late, so that `--help` answers at once."""

import dataclasses
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from mvkubric.common.progress import Progress, ProgressCallback

if TYPE_CHECKING:
    from mvkubric.cluster.estimate import Estimate
    from mvkubric.cluster.status import Status
    from mvkubric.postprocess.evaluate.score import Score
    from mvkubric.scene_specs.recipe.schema import Recipe

_MAX_LOG_LINES = 200


def format_duration(seconds: float) -> str:
    """Return `seconds` as H:MM:SS."""
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that shows a progress bar on a terminal, and prints lines to a log file."""
    from rich import progress as rich_progress
    from rich.console import Console

    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (
        "{task.completed:.1f}/{task.total}",
        rich_progress.BarColumn(),
        rich_progress.TimeElapsedColumn(),
        "left:",
        rich_progress.TimeRemainingColumn(),
    )
    with rich_progress.Progress(*columns, console=console, speed_estimate_period=1800, transient=True) as bar:
        task_id = bar.add_task("scenes", total=0)
        task = bar.tasks[task_id]

        def update_bar(progress: Progress) -> None:
            if progress.note and not progress.done:
                bar.reset(task_id)  # A new stage starts.
            previous_count = int(task.completed)
            bar.update(task_id, completed=max(progress.done, task.completed), total=progress.total)
            if progress.note:
                console.print(progress.note)
            items_per_line = progress.total // _MAX_LOG_LINES + 1
            if not console.is_terminal and int(progress.done) // items_per_line > previous_count // items_per_line:
                time_left = f", {format_duration(task.time_remaining)} left" if task.time_remaining else ""
                console.print(f"{int(progress.done)}/{progress.total} done{time_left}")

        yield update_bar


def print_json(record: Any) -> None:
    """Print the dataclass instance `record` as JSON."""
    print(json.dumps(dataclasses.asdict(record), indent=2, default=str, allow_nan=False))


def print_skipped(skipped: Mapping[str, str]) -> None:
    """Print the reason for each path in `skipped` to standard error."""
    for path, reason in skipped.items():
        print(f"skipped {path}: {reason}", file=sys.stderr)


def print_dry_run(recipe: Recipe, estimate: Estimate) -> None:
    """Print `recipe` as a YAML file that loads again, with `estimate` as comments."""
    from rich.filesize import decimal as format_bytes

    from mvkubric.scene_specs.recipe.loading import format_recipe

    print(format_recipe(recipe))
    finished = f" ({estimate.finished_scenes:,} more are finished)" if estimate.finished_scenes else ""
    download = "unknown (no answer)" if estimate.download_bytes is None else format_bytes(estimate.download_bytes)
    print(f"# {estimate.scenes:,} scenes to generate with {estimate.engine}{finished}")
    print(f"# Work:     about {estimate.core_hours:,.2f} core-hours on CPUs")
    print(f"# Time:     {format_duration(estimate.hours_here * 3600)} on this machine", end="")
    print(f", {estimate.workers} at a time on the {estimate.device.upper()}")
    print(f"# Space:    {format_bytes(estimate.disk_bytes)} of disk, {format_bytes(estimate.memory_bytes)} of memory")
    print(f"# Download: {download}")


def print_status(status: Status) -> None:
    """Print the state of a run."""
    print(f"{status.done:,} of {status.total:,} done, {len(status.running):,} running, {len(status.failed):,} failed")
    if status.scenes_per_hour:
        time_left = f", {format_duration(status.seconds_left)} left" if status.seconds_left else ""
        print(f"{status.scenes_per_hour:,.1f} scenes an hour{time_left}")
    if status.missing:
        print(f"missing: {status.missing}")
    for scene, reason in status.failed.items():
        print(f"{scene}: {reason}")


def print_score(score: Score) -> None:
    """Print a table of a tracker's metrics."""
    print(f"{score.scenes:,} scenes, cameras {', '.join(map(str, score.cameras))}")
    print(f"{'':13}{'Jaccard':>9}{'position':>10}{'occlusion':>11}{'median error':>14}{'tracks':>8}")
    for group, metrics in score.groups.items():
        accuracies = f"{metrics.position_accuracy:10.2f}{metrics.occlusion_accuracy:11.2f}"
        median_error = "-" if metrics.median_error is None else f"{metrics.median_error:.4f}"
        print(f"{group:13}{metrics.average_jaccard:9.2f}{accuracies}{median_error:>14}{metrics.tracks:8.0f}")
    if not score.published_scenes:
        print("These are not the MVTracker benchmark's scenes, so the scores cannot be compared with published ones.")

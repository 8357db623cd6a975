"""The API functions that read, show and score datasets. They need no renderer and no Ray."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from mvkubric.api.arguments import PathLike, convert_os_errors
from mvkubric.common.errors import MvkubricError
from mvkubric.common.progress import ProgressCallback, ignore_progress
from mvkubric.postprocess.evaluate.score import Score, score_predictions
from mvkubric.postprocess.evaluate.statistics import Statistics, compute_statistics
from mvkubric.postprocess.read.reader import Trials, open_trials
from mvkubric.postprocess.read.selection import NumberSelection
from mvkubric.postprocess.visualize.output_files import choose_output_path
from mvkubric.postprocess.visualize.preview import write_gif, write_video
from mvkubric.postprocess.visualize.report import write_report


@convert_os_errors()
def open(
    root: PathLike, *, scenes: str | None = None, cameras: NumberSelection = None, frames: NumberSelection = None
) -> Trials:
    """Return a dataset's trials, loose or in shards. Nothing is decoded until it is asked for.

    Args:
        root: The dataset's directory.
        scenes: A split's name, or a text such as `test=1-30,train=31`. The default is all.
        cameras: A text such as `0-3,7`, or camera numbers in any order. The default is all.
        frames: The same for frames.
    """
    return open_trials(Path(root), scenes, cameras, frames)


@convert_os_errors()
def preview(root: PathLike, gif: PathLike | None = None) -> Path:
    """Write a GIF of the first trial's views with their tracks, and return its path.

    Args:
        root: The dataset's directory.
        gif: The file to write. The default is `preview.gif` in `root`.
    """
    trial = open(root)[0]
    path = choose_output_path(Path(gif or Path(root, "preview.gif")), ".gif", is_default=gif is None)
    write_gif(trial, path)
    return path


@convert_os_errors()
def report(
    root: PathLike,
    html: PathLike | None = None,
    *,
    scenes: str | None = None,
    cameras: NumberSelection = None,
    progress: ProgressCallback = ignore_progress,
) -> Statistics:
    """Return a dataset's statistics.

    Args:
        root: The dataset's directory.
        html: A file to write them to, as one page with contact sheets.
        scenes: As for `open`.
        cameras: As for `open`.
        progress: Called with a `Progress` after each trial.
    """
    path = choose_output_path(Path(html), ".html", is_default=False) if html else None
    trials = open(Path(root).absolute(), scenes=scenes, cameras=cameras)
    statistics = compute_statistics(trials, progress)
    if path:
        write_report(trials, statistics, path, progress)
    return statistics


@convert_os_errors()
def view(
    root: PathLike,
    scene: str | None = None,
    *,
    cameras: NumberSelection = None,
    video: PathLike | None = None,
    port: int = 8080,
    announce: Callable[[str], None] = print,
) -> None:
    """Serve a trial in 3D on loopback until interrupted, or write a video of its views.

    Args:
        root: The dataset's directory.
        scene: The trial, such as `train/31`. The default is the first.
        cameras: As for `open`.
        video: An `.mp4` file to write in place of serving.
        port: The port. If it is in use, the next free one is taken.
        announce: Called with a line that gives the URL.
    """
    package = "av" if video else "viser"
    if not find_spec(package):
        raise MvkubricError(f"{package} is not installed; install mvkubric with its `view` extra")
    if not 0 < port < 2**16:
        raise MvkubricError(f"--port is {port}; it must be from 1 to 65535")
    trial = open(root, scenes=scene, cameras=cameras)[0]
    if video:
        write_video(trial, choose_output_path(Path(video), ".mp4", is_default=False))
        return
    from mvkubric.postprocess.visualize.viewer import Viewer

    viewer = Viewer(trial, port)
    announce(f"{trial.key} is at {viewer.url} until you press Ctrl-C.")
    viewer.serve_forever()


@convert_os_errors()
def score(
    root: PathLike, predictions: PathLike, *, scenes: str = "test", cameras: NumberSelection = None, small: bool = False
) -> Score:
    """Return MVTracker's metrics for a tracker's predictions of the evaluation tracks.

    Args:
        root: The dataset's directory.
        predictions: A directory of `<scene id>.npz` files, with `pose` (T, N, 3) in the world and `vis` (T, N).
        scenes: As for `open`.
        cameras: The cameras that the tracker saw. The default is 0-3, or all those of a subset.
        small: Whether to score the set of 100 tracks and not that of 512.
    """
    trials = open(root, scenes=scenes, cameras=cameras)
    return score_predictions(trials, Path(predictions), cameras is not None, small)

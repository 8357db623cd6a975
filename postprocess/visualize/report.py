"""Writing a dataset's statistics and contact sheets as one self-contained HTML page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

from mvkubric.common.files import write_text_atomically
from mvkubric.common.parallel import map_in_parallel
from mvkubric.common.progress import ProgressCallback
from mvkubric.postprocess.evaluate.statistics import Statistics
from mvkubric.postprocess.read.reader import Trial, Trials
from mvkubric.postprocess.visualize.output_files import GENERATOR_MARKER
from mvkubric.postprocess.visualize.overlay import TrackOverlay

MAX_SHEET_COUNT = 30
MAX_SHEET_VIEW_COUNT = 20
SHEET_PANEL_WIDTH = 224
BIN_COUNT = 24


@dataclass(frozen=True)
class _ContactSheet:
    scene: str
    frame: int
    hdri: str | None
    jpeg_base64: str


@dataclass(frozen=True)
class _Bin:
    count: int
    lower_edge: float
    upper_edge: float


@dataclass(frozen=True)
class _Histogram:
    bins: list[_Bin]
    axis_limit: float
    minimum: float
    mean: float
    maximum: float


def _draw_contact_sheet(trial: Trial) -> _ContactSheet:
    frame_index = len(trial.frames) // 2
    overlay = TrackOverlay(trial.select(trial.views[:MAX_SHEET_VIEW_COUNT]), SHEET_PANEL_WIDTH)
    buffer = io.BytesIO()
    overlay.draw_frame(frame_index).save(buffer, "jpeg", quality=85)
    return _ContactSheet(
        scene=str(trial.key),
        frame=trial.frames[frame_index],
        hdri=trial.metadata.get_provenance("hdri"),
        jpeg_base64=base64.b64encode(buffer.getvalue()).decode(),
    )


def _compute_histogram(values: Sequence[float], min_axis_limit: float) -> _Histogram | None:
    """Return a histogram from 0 to the larger of `min_axis_limit` and the maximum, or None without values."""
    if not values:
        return None
    axis_limit = max(*values, min_axis_limit)
    counts, edges = np.histogram(values, BIN_COUNT, (0, axis_limit))
    bins = [_Bin(int(count), float(edges[index]), float(edges[index + 1])) for index, count in enumerate(counts)]
    return _Histogram(bins, axis_limit, min(values), float(np.mean(values)), max(values))


def write_report(trials: Trials, statistics: Statistics, path: Path, progress: ProgressCallback) -> None:
    """Write the report page.

    Args:
        trials: The dataset. Up to 30 evenly spaced trials get a contact sheet.
        statistics: The result of `compute_statistics` for `trials`.
        path: A result of `choose_output_path`.
        progress: Called after each contact sheet.
    """
    sheet_indices = np.unique(np.linspace(0, len(trials) - 1, MAX_SHEET_COUNT).round().astype(int))
    jobs = [(trials[index],) for index in sheet_indices.tolist()]
    sheets = map_in_parallel(_draw_contact_sheet, jobs, progress, "Drawing contact sheets.")

    rows = statistics.trials
    template_text = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    template = jinja2.Template(template_text, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    page = template.render(
        generator=GENERATOR_MARKER,
        dataset_name=trials.root.name,
        statistics=statistics,
        track_counts=_compute_histogram([row.tracks for row in rows], 8000),
        path_lengths=_compute_histogram([row.path_length for row in rows if row.path_length is not None], 8),
        occlusion_percentages=_compute_histogram([100 * row.hidden for row in rows], 100),
        sheets=sheets,
    )
    write_text_atomically(path, page)

"""Renders scenes in a child process, as the product does, since Dr.Jit's backend is global to a process.

This file is also that process's program.
"""

import pickle
import subprocess
import sys
from contextlib import closing

import numpy as np

from mvkubric.common.stage_timer import StageTimer
from mvkubric.worker.render import RenderSettings, open_renderer
from mvkubric.worker.render.filmic import LOWEST_STOP, STEPS, STOPS, load_filmic_table

RENDER_TIMEOUT_SECONDS = 900
THREAD_COUNT = 2


def run_render_process(scene, assets, settings, frames=(0,), prefix=()):
    """Render every view of `frames` with `settings`, and return the `CompletedProcess`, whose output is bytes.

    `prefix` is a command that wraps the process, such as `env NAME=value`.
    """
    job = pickle.dumps((scene, assets, settings, frames))
    command = [*prefix, sys.executable, "-P", __file__]
    return subprocess.run(command, input=job, capture_output=True, timeout=RENDER_TIMEOUT_SECONDS)


def render_views(scene, assets, engine, quality="standard", frames=(0,), light="shared"):
    """Render on the CPU, and return every view of the first of `frames`, then of the second, and so on.

    Each image holds 8-bit sRGB levels as floats, shape (height, width, 3).
    """
    result = run_render_process(scene, assets, RenderSettings(engine, "cpu", quality, THREAD_COUNT, light), frames)
    assert result.returncode == 0, result.stderr.decode()
    with np.load(_get_image_path(assets)) as images:
        return [image.astype(float) for image in images.values()]


def invert_filmic(grey_levels):
    """Return the linear radiance that Filmic displays as `grey_levels`, an array of 8-bit levels or one level."""
    steps = np.arange(STEPS + 1)
    grey_entries = load_filmic_table().reshape((STEPS + 1,) * 3)[steps, steps, steps]
    levels = ((grey_entries >> 10) & 1023) / 4
    return np.exp2(LOWEST_STOP + np.interp(grey_levels, levels, steps) * STOPS / STEPS)


def compute_psnr(actual, expected):
    """Return the peak signal-to-noise ratio in dB between two images, or two lists of images, of 8-bit levels."""
    return 10 * np.log10(255**2 / (np.mean((np.array(actual) - expected) ** 2) + 1e-9))


def _get_image_path(assets):
    return assets.hdri.with_name("images.npz")


def _render_job():
    scene, assets, settings, frames = pickle.load(sys.stdin.buffer)
    with closing(open_renderer(scene, assets, settings, StageTimer())) as renderer:
        images = [renderer.render_image(frame, view)[..., :3] for frame in frames for view in range(len(scene.cameras))]
    np.savez(_get_image_path(assets), *images)


if __name__ == "__main__":
    _render_job()

"""Writing a trial's views with their tracks as an animated GIF or an MP4 video."""

from fractions import Fraction
from pathlib import Path

from PIL import Image

from mvkubric.common.files import replace_atomically
from mvkubric.postprocess.read.reader import Trial
from mvkubric.postprocess.visualize.output_files import GENERATOR_MARKER
from mvkubric.postprocess.visualize.overlay import TrackOverlay

GIF_VIEW_COUNT = 4
GIF_PANEL_WIDTH = 256
GIF_MAX_FPS = 50  # Browsers slow down a GIF whose frames are shorter than 20 ms.
VIDEO_PANEL_WIDTH = 384


def write_gif(trial: Trial, path: Path) -> None:
    """Write the first four selected views of `trial` as a GIF to `path`, a result of `choose_output_path`."""
    overlay = TrackOverlay(trial.select(trial.views[:GIF_VIEW_COUNT]), GIF_PANEL_WIDTH)
    # Pillow's default quantiser takes most of the time, and desaturates the tracks' colours.
    images = (
        overlay.draw_frame(frame_index).quantize(method=Image.Quantize.FASTOCTREE)
        for frame_index in range(len(trial.frames))
    )
    first_image = next(images)
    frame_milliseconds = 1000 / min(trial.metadata.fps, GIF_MAX_FPS)
    with replace_atomically(path) as temporary_path:
        first_image.save(
            temporary_path,
            format="GIF",
            save_all=True,
            append_images=images,
            duration=frame_milliseconds,
            loop=0,
            comment=GENERATOR_MARKER,
        )


def write_video(trial: Trial, path: Path) -> None:
    """Write the selected views of `trial` as an H.264 video to `path`, a result of `choose_output_path`."""
    import av  # Only the `view` extra installs it.

    overlay = TrackOverlay(trial, VIDEO_PANEL_WIDTH)
    width, height = overlay.size
    frame_rate = Fraction(trial.metadata.fps).limit_denominator(1001)
    # FFmpeg would read a relative path with a colon as a URL.
    with replace_atomically(path.absolute()) as temporary_path, av.open(str(temporary_path), "w", "mp4") as container:
        container.metadata["comment"] = GENERATOR_MARKER
        stream = container.add_stream(
            "libx264", frame_rate, {"crf": "20"}, width=width, height=height, pix_fmt="yuv420p"
        )
        for frame_index in range(len(trial.frames)):
            frame = av.VideoFrame.from_image(overlay.draw_frame(frame_index))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())  # Flush the encoder.

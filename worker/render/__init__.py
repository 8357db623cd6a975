"""The interface that every render engine implements, and the policy for a GPU that an engine cannot use."""

import pkgutil
from dataclasses import dataclass
from typing import Protocol

from mvkubric.common.arrays import Pixels
from mvkubric.common.errors import MvkubricError
from mvkubric.common.stage_timer import StageTimer
from mvkubric.scene_specs.engines import ENGINES, Engine, Quality
from mvkubric.scene_specs.recipe.schema import Device, Lighting
from mvkubric.scene_specs.scene import Scene
from mvkubric.worker.assets.model import SceneAssets
from mvkubric.worker.devices import has_nvidia_device


class GpuUnavailableError(MvkubricError):
    """An engine cannot use a GPU and must not fall back to the CPU. The message gives the cause and the remedy."""


@dataclass(frozen=True)
class RenderSettings:
    """How one scene is rendered.

    Attributes:
        engine: The key of the engine in `ENGINES`.
        device: The value of `render.device`.
        quality: The value of `render.quality`.
        threads: The number of CPU threads that the engine may use.
        light: The value of `render.light`: whether the views share their diffuse light. Only `matte` reads it.
    """

    engine: Engine
    device: Device
    quality: Quality
    threads: int
    light: Lighting = "shared"


class Renderer(Protocol):
    """Renders the images of one scene."""

    @property
    def device(self) -> str:
        """The device in use: `cpu`, or the name of the GPU backend, such as `cuda`."""

    def render_image(self, frame: int, view: int) -> Pixels:
        """Render one image. Request the frames in ascending order, since an engine may reuse earlier frames' light.

        Args:
            frame: The frame index, from 0.
            view: The index into `scene.cameras`.

        Returns:
            Opaque 8-bit sRGB pixels, shape (height, width, 4).
        """

    def close(self) -> None:
        """Release the engine's resources."""


class RendererClass(Protocol):
    """The constructor of a `Renderer`. `open_renderer` describes the arguments."""

    def __call__(self, scene: Scene, assets: SceneAssets, settings: RenderSettings, timer: StageTimer, /) -> Renderer:
        """Load `scene` into the engine."""


def load_renderer_class(engine: Engine) -> RendererClass:
    """Import and return the renderer class that the registry lists for `engine`."""
    try:
        renderer_class: RendererClass = pkgutil.resolve_name(ENGINES[engine].renderer_class)
    except NameError as error:
        # Dr.Jit's handler for a missing system library raises NameError, which hides the original ImportError.
        raise error.__context__ or error from None
    return renderer_class


def open_renderer(scene: Scene, assets: SceneAssets, settings: RenderSettings, timer: StageTimer) -> Renderer:
    """Load a scene into the engine that `settings.engine` names. The caller closes the renderer.

    Args:
        scene: The bodies, cameras and lights.
        assets: The models and the HDRI that `scene` refers to.
        settings: The engine, device and quality.
        timer: Accumulates the CPU time of each stage, now and while images are rendered.

    Raises:
        GpuUnavailableError: See `validate_cpu_fallback`.
    """
    with timer("start-up"):
        renderer_class = load_renderer_class(settings.engine)
    with timer("assets"):
        return renderer_class(scene, assets, settings, timer)


def validate_cpu_fallback(settings: RenderSettings, cause: str) -> None:
    """Check that an engine that found no usable GPU may render on the CPU. Every engine calls this before it does.

    Args:
        settings: The engine and the requested device.
        cause: Why the engine cannot use a GPU, as a clause without a final period.

    Raises:
        GpuUnavailableError: If `settings.device` is `gpu`, or if it is `auto` and this process has an NVIDIA device.
    """
    if settings.device == "gpu":
        problem = f"render.device is gpu, but render.engine={settings.engine} cannot use a GPU"
    elif settings.device == "auto" and has_nvidia_device():
        problem = (
            "render.device is auto and this machine has an NVIDIA device, "
            f"but render.engine={settings.engine} cannot use it"
        )
    else:
        return
    raise GpuUnavailableError(
        f"{problem}: {cause}. Set render.device=cpu to render on the CPU, or check the NVIDIA driver. A container "
        "needs NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics. If libcuda.so.1 and libnvoptix.so.1 are outside "
        "the library path, extend LD_LIBRARY_PATH, or for matte set DRJIT_LIBCUDA_PATH and DRJIT_LIBOPTIX_PATH"
    )

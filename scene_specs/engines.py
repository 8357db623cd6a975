"""The registry of render engines. A new engine needs one `EngineSpec` here, and its renderer class."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from mvkubric.common.errors import MvkubricError

Engine = Literal["matte", "cycles", "kubric"]
Quality = Literal["draft", "standard", "reference"]


@dataclass(frozen=True)
class RenderCost:
    """Core-seconds on a CPU at 512 x 512 pixels.

    Attributes:
        per_frame: Work that all views of a frame share.
        per_image: Work for each view of each frame.
    """

    per_frame: float
    per_image: float


@dataclass(frozen=True)
class EngineSpec:
    """What the rest of the pipeline knows about an engine.

    Attributes:
        renderer_class: The `module:class` that implements `worker.render.Renderer`. It is imported on first use.
        supports_gloss: Whether it renders materials that are not purely diffuse.
        blender_environment: The Blender environment that it runs in, or None if it does not start Blender.
        worker_bytes: A worker's peak memory at 512 x 512 pixels, without the track arrays.
        workers_per_gpu: Workers that share one GPU. Physics, labels and encoding leave it idle for part of a scene.
        gpu_equivalent_cores: The CPU cores that generate scenes as fast as one H100 with `workers_per_gpu` workers.
        costs: The render time for each `render.quality`.
    """

    renderer_class: str
    supports_gloss: bool
    blender_environment: Literal["cycles", "kubric"] | None
    worker_bytes: float
    workers_per_gpu: int
    gpu_equivalent_cores: float
    costs: Mapping[Quality, RenderCost]


ENGINES: Mapping[Engine, EngineSpec] = {
    "matte": EngineSpec(
        renderer_class="mvkubric.worker.render.matte.renderer:MatteRenderer",
        supports_gloss=False,
        blender_environment=None,
        worker_bytes=1.45e9,
        workers_per_gpu=4,
        gpu_equivalent_cores=60,
        costs={"draft": RenderCost(2.0, 0.11), "standard": RenderCost(10, 0.19), "reference": RenderCost(80, 1)},
    ),
    "cycles": EngineSpec(
        renderer_class="mvkubric.worker.render.cycles:CyclesRenderer",
        supports_gloss=True,
        blender_environment="cycles",
        worker_bytes=2.95e9,
        workers_per_gpu=2,
        gpu_equivalent_cores=60,
        costs={"draft": RenderCost(0, 14), "standard": RenderCost(0, 96), "reference": RenderCost(0, 700)},
    ),
    "kubric": EngineSpec(
        renderer_class="mvkubric.worker.render.kubric:KubricRenderer",
        supports_gloss=True,
        blender_environment="kubric",
        worker_bytes=3.95e9,
        workers_per_gpu=2,
        gpu_equivalent_cores=60,
        costs={"draft": RenderCost(0, 24), "standard": RenderCost(0, 106), "reference": RenderCost(0, 710)},
    ),
}


def make_glossy_asset_error(asset_id: str) -> MvkubricError:
    """Return the error for a glossy asset under an engine that renders only diffuse materials."""
    return MvkubricError(
        f"asset {asset_id!r} is glossy, which render.engine=matte cannot render; use render.engine=cycles, "
        "or render.flatten=true to make every material diffuse"
    )

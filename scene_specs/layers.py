"""The registry of optional label layers. A new layer needs one `LayerSpec` here, and the functions that it names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Layer = Literal["segmentation", "forward_flow", "backward_flow", "normals", "objects"]


@dataclass(frozen=True)
class LayerSpec:
    """What the rest of the pipeline knows about a layer.

    Attributes:
        description: One sentence for the dataset's README.
        compute_function: The `module:function` that computes one view of one frame. Only a worker imports it.
        frame_format: The `module:name` of the PNG encoding of each frame, or None if the layer has no frame files.
        clip_format: For a layer without frame files, the `module:name` of the worker's `ClipFormat`, which stores
            the values of all frames and views in one file.
        bytes_per_pixel: Its typical size on disk.
        seconds_per_image: Core-seconds to compute and encode it at 512 x 512 pixels.
    """

    description: str
    compute_function: str
    frame_format: str | None
    clip_format: str | None = None
    bytes_per_pixel: float = 0
    seconds_per_image: float = 0


_FUNCTIONS = "mvkubric.worker.labels.layers"
_FORMATS = "mvkubric.postprocess.format.frames"
_FLOW = "flow in KITTI's coding: red and green are 32768 + 64 x the pixels right and down, and blue is 1 where valid."

LAYERS: Mapping[Layer, LayerSpec] = {
    "segmentation": LayerSpec(
        description="`segmentation/` holds 16-bit instance ids, the same in all views; 0 is the background.",
        compute_function=f"{_FUNCTIONS}:compute_segmentation",
        frame_format=f"{_FORMATS}:SEGMENTATION_FORMAT",
        bytes_per_pixel=0.03,
    ),
    "forward_flow": LayerSpec(
        description=f"`forward_flow/` holds {_FLOW}",
        compute_function=f"{_FUNCTIONS}:compute_forward_flow",
        frame_format=f"{_FORMATS}:FLOW_FORMAT",
        bytes_per_pixel=0.5,
        seconds_per_image=0.1,
    ),
    "backward_flow": LayerSpec(
        description=f"`backward_flow/` holds {_FLOW}",
        compute_function=f"{_FUNCTIONS}:compute_backward_flow",
        frame_format=f"{_FORMATS}:FLOW_FORMAT",
        bytes_per_pixel=0.5,
        seconds_per_image=0.1,
    ),
    "normals": LayerSpec(
        description="`normals/` holds world normals, each channel from -1 at 0 to 1 at 65535.",
        compute_function=f"{_FUNCTIONS}:compute_normals",
        frame_format=f"{_FORMATS}:NORMALS_FORMAT",
        bytes_per_pixel=1.55,
        seconds_per_image=0.1,
    ),
    "objects": LayerSpec(
        description="`objects.npz` holds each object's poses, 3D boxes, and 2D boxes by camera number.",
        compute_function=f"{_FUNCTIONS}:compute_boxes_2d",
        frame_format=None,
        clip_format=f"{_FUNCTIONS}:OBJECTS_FORMAT",
    ),
}

"""What the `cycles` and `kubric` engines share: a Blender process, and the conversion of a scene to its records."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import numpy as np

from mvkubric.common.arrays import Floats
from mvkubric.common.stage_timer import StageTimer
from mvkubric.scene_specs import dome
from mvkubric.scene_specs.cameras.poses import convert_matrices_to_quaternions
from mvkubric.scene_specs.cameras.projection import Camera
from mvkubric.scene_specs.engines import Quality
from mvkubric.scene_specs.scene import SUN_ANGLE, Light, Material, Scene
from mvkubric.worker.assets.model import Model, SceneAssets
from mvkubric.worker.blender.environment import EnvironmentName
from mvkubric.worker.blender.process import BlenderProcess
from mvkubric.worker.blender.program import records
from mvkubric.worker.devices import has_nvidia_device
from mvkubric.worker.render import RenderSettings, validate_cpu_fallback

SAMPLE_COUNTS: dict[Quality, int] = {"draft": 8, "standard": 64, "reference": 512}  # Kubric's workers use 64.
NVIDIA_BACKENDS = ("optix", "cuda")


class BlenderRenderer:
    """The base of a renderer that sends one scene to a Blender process. `open_renderer` describes the arguments.

    Attributes:
        service: The environment, and the module and class of `worker.blender.program`, that a subclass uses.
        device: `cpu`, or the name of Cycles' GPU backend.
    """

    service: ClassVar[tuple[EnvironmentName, str, str]]

    def __init__(self, scene: Scene, assets: SceneAssets, settings: RenderSettings, timer: StageTimer) -> None:
        self._scene = scene
        self._timer = timer
        self._blender = BlenderProcess(*self.service)
        timer.seconds["start-up"] += self._blender.cpu_seconds
        try:
            with self._count_blender_time("assets"):
                self._blender.call_method("load_scene", convert_scene(scene, assets))
                self.device = self._blender.get_result(str, "configure_cycles", convert_settings(settings))
                self._validate_device(settings)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Stop Blender and wait for it to exit."""
        self._blender.close()

    @contextmanager
    def _count_blender_time(self, stage: str) -> Iterator[None]:
        """Add the CPU time that Blender uses during the block to the timer's `stage`."""
        start_seconds = self._blender.cpu_seconds
        yield
        self._timer.seconds[stage] += self._blender.cpu_seconds - start_seconds

    def _validate_device(self, settings: RenderSettings) -> None:
        if settings.device == "cpu" or self.device in NVIDIA_BACKENDS:
            return
        # Under `auto`, another vendor's integrated GPU must not hide an unusable NVIDIA device either.
        if self.device == "cpu" or (settings.device == "auto" and has_nvidia_device()):
            validate_cpu_fallback(settings, self._blender.get_result(str, "diagnose_cuda"))


def convert_settings(settings: RenderSettings) -> records.CyclesSettings:
    """Return Cycles' settings for a device and a quality."""
    return records.CyclesSettings(
        prefer_gpu=settings.device != "cpu",
        thread_count=settings.threads,
        sample_count=SAMPLE_COUNTS[settings.quality],
        # A reference image must not share its noise with the images that are compared with it.
        seed=int(settings.quality == "reference"),
        # Kubric has it on. With a single light, it only costs time.
        use_light_tree=settings.quality == "standard",
    )


def convert_scene(scene: Scene, assets: SceneAssets) -> records.SceneData:
    """Return the parts of `scene` that do not move. Bodies with the same asset and material share a mesh."""
    mesh_keys = dict.fromkeys((body.asset, body.material) for body in scene.bodies)
    mesh_indices = {key: index for index, key in enumerate(mesh_keys)}
    return records.SceneData(
        dome=records.DomeData(str(assets.hdri), dome.RADIUS, dome.CENTRE_HEIGHT),
        meshes=tuple(_convert_model(assets.models[asset], material) for asset, material in mesh_keys),
        bodies=tuple(
            records.BodyData(body.asset.id, mesh_indices[body.asset, body.material], body.scale)
            for body in scene.bodies
        ),
        lights=tuple(_convert_light(light) for light in scene.lights),
        frame_count=scene.frame_count,
        shutter=scene.shutter,
    )


def convert_intrinsics(camera: Camera) -> records.CameraData:
    """Return the size and intrinsics of `camera` in Blender's terms."""
    (focal_x, _, centre_x), (_, focal_y, centre_y), _ = camera.intrinsics
    width, height = camera.size
    return records.CameraData(
        size=(width, height),
        pixel_aspect=(max(focal_y / focal_x, 1), max(focal_x / focal_y, 1)),
        focal_ratio=focal_x / width,
        shift=(0.5 - centre_x / width, (centre_y - height / 2) / width * focal_x / focal_y),
    )


def make_keyframes(times: Floats, poses: Floats) -> records.Keyframes:
    """Return keyframes for rigid `poses`, shape (keyframes, 4, 4), at `times` in frames, shape (keyframes,)."""
    return records.Keyframes(times, poses[:, :3, 3], convert_matrices_to_quaternions(poses[:, :3, :3]))


def _convert_model(model: Model, override_material: Material | None) -> records.MeshData:
    materials = []
    for index, model_material in enumerate(model.materials):
        material = override_material or model_material
        materials.append(
            records.MaterialData(
                base_colour=material.colour or str(model.get_texture_path(index)),
                is_diffuse=material.is_diffuse,
                specular=material.specular,
                roughness=material.roughness,
                metallic=material.metallic,
            )
        )
    return records.MeshData(
        model.vertices, model.normals, model.uv, model.faces, model.face_materials, tuple(materials)
    )


def _convert_light(light: Light) -> records.LightData:
    properties: dict[str, object] = {"color": light.colour, "energy": light.power}
    if light.kind == "sun":
        properties["angle"] = SUN_ANGLE
    elif light.kind == "area":
        width, height = light.shape
        properties |= {"shape": "RECTANGLE", "size": width, "size_y": height}
    elif light.kind == "spot":
        angle, blend = light.shape
        properties |= {"spot_size": angle, "spot_blend": blend}
    return records.LightData(light.kind.upper(), np.reshape(light.pose, (4, 4)), properties)

"""The `matte` engine: poses the bodies and updates their light once per frame, then renders each view."""

from dataclasses import dataclass, field
from functools import partial

import drjit as dr
import numpy as np

from mvkubric.common.arrays import Pixels
from mvkubric.common.stage_timer import StageTimer
from mvkubric.scene_specs.scene import Scene
from mvkubric.worker.assets.hdri import read_hdri
from mvkubric.worker.assets.model import SceneAssets
from mvkubric.worker.render import RenderSettings
from mvkubric.worker.render.matte.adaptive_sampling import AdaptiveSampler, ImageJob
from mvkubric.worker.render.matte.backend import select_backend
from mvkubric.worker.render.matte.device_arrays import Table
from mvkubric.worker.render.matte.device_camera import MovingRayGenerator, RayGenerator, StaticRayGenerator
from mvkubric.worker.render.matte.film import Film
from mvkubric.worker.render.matte.geometry import DeviceMesh, Geometry, PosedMesh
from mvkubric.worker.render.matte.invalidation import (
    MotionTracker,
    ProbeFilter,
    select_all_probes,
    select_visible_probes,
)
from mvkubric.worker.render.matte.irradiance import IrradianceSolver
from mvkubric.worker.render.matte.motion_blur import MovingMesh, SeparatedBodies
from mvkubric.worker.render.matte.quality import QUALITY_SETTINGS
from mvkubric.worker.render.matte.scene_mesh import build_scene_mesh
from mvkubric.worker.render.matte.shading import KeyLight, Shader, SoftLight
from mvkubric.worker.render.matte.sky import build_sky
from mvkubric.worker.render.matte.textures import DomeTexture, TextureAtlas
from mvkubric.worker.render.matte.tonemap import ToneMapper
from mvkubric.worker.shutter import get_body_shutter_poses


@dataclass(frozen=True, eq=False)
class _PosedFrame:
    """What the views of one frame share.

    Attributes:
        index: The frame index.
        mesh: The bodies at the instant of the frame, for the probes' rays.
        geometry: The bodies for camera rays: `mesh`, or a `MovingMesh` if the scene has motion blur.
        normal_and_u: See `Shader`.
        updated_solvers: The indices of the solvers that have run for this frame.
    """

    index: int
    mesh: PosedMesh
    geometry: Geometry
    normal_and_u: Table
    updated_solvers: set[int] = field(default_factory=set)


class MatteRenderer:
    """The `Renderer` for purely diffuse scenes. `open_renderer` describes the arguments.

    Raises:
        MvkubricError: If a body is glossy, a lamp is not a sun, or the device is unusable.
    """

    def __init__(self, scene: Scene, assets: SceneAssets, settings: RenderSettings, timer: StageTimer) -> None:
        self.device = select_backend(settings)
        self._scene = scene
        self._timer = timer
        quality = QUALITY_SETTINGS[settings.quality]

        hdri = read_hdri(assets.hdri)
        sky = build_sky(hdri, scene.lights, quality)
        self._key_lights = [KeyLight(samples) for samples in sky.key_lights]
        self._dome_texture = DomeTexture(hdri)

        mesh = build_scene_mesh(scene, assets, quality)
        self._mesh = DeviceMesh(mesh)
        self._textures = TextureAtlas(mesh.textures)
        self._separated_bodies = SeparatedBodies(self._mesh, mesh.body_radii) if scene.shutter else None
        self._motion = MotionTracker(mesh.body_radii, scene.pixel_size)
        self._frame: _PosedFrame | None = None

        # All views share solver 0, or each has the one with its own index. Each is created on first use.
        self._is_light_by_view = settings.light == "by_view"
        self._make_solver = partial(IrradianceSolver, mesh, self._dome_texture, sky, quality, scene.pixel_size)
        self._solvers: dict[int, IrradianceSolver] = {}
        self._soft_lights: dict[int, SoftLight] = {}

        self._sampler = AdaptiveSampler(quality, has_motion_blur=bool(scene.shutter))
        tone_mapper = ToneMapper()
        self._films = {size: Film(size, tone_mapper) for size in {camera.size for camera in scene.cameras}}

    def render_image(self, frame: int, view: int) -> Pixels:
        """See `Renderer.render_image`."""
        # Kernels run asynchronously. Waiting at the end of a stage attributes their time to it.
        if self._frame is None or self._frame.index != frame:
            with self._timer("posing"):
                self._frame = self._pose_frame(frame)
        with self._timer("lighting"):
            soft_light = self._update_soft_light(self._frame, view)
            dr.sync_thread()
        with self._timer("tracing"):
            job = self._make_image_job(self._frame, view, soft_light)
            taps = self._sampler.sample_image(job)
            dr.sync_thread()
        with self._timer("colour"):
            return job.film.resolve_and_tonemap(taps)

    def close(self) -> None:
        """Wait for the kernels that are still running."""
        dr.sync_thread()

    def _pose_frame(self, frame: int) -> _PosedFrame:
        scene = self._scene
        poses = np.array([body.poses[frame] for body in scene.bodies])
        has_moved = self._motion.update_poses(poses)
        if self._separated_bodies is not None and self._frame is not None and not has_moved:
            mesh = self._frame.mesh  # With motion blur, no camera ray meets this mesh, so it need not be exact.
        else:
            mesh = self._mesh.apply_poses(poses)

        geometry: Geometry = mesh
        if self._separated_bodies is not None:
            shutter_poses = np.array([get_body_shutter_poses(body, frame, scene.shutter) for body in scene.bodies])
            geometry = MovingMesh(self._separated_bodies, shutter_poses)
        return _PosedFrame(frame, mesh, geometry, Table.pack_vectors(geometry.normals, self._mesh.uv.x))

    def _update_soft_light(self, frame: _PosedFrame, view: int) -> SoftLight:
        solver_index = view if self._is_light_by_view else 0
        if solver_index in frame.updated_solvers:
            return self._soft_lights[solver_index]
        if solver_index not in self._solvers:
            self._solvers[solver_index] = self._make_solver()
        solver = self._solvers[solver_index]

        probe_filter: ProbeFilter = select_all_probes
        if self._is_light_by_view:
            probe_filter = partial(select_visible_probes, self._scene.cameras[view], frame.index)
        irradiance = solver.update_irradiance(frame.mesh, self._motion, probe_filter)
        if irradiance is not None:
            self._soft_lights[solver_index] = SoftLight(
                irradiance_and_v=Table.pack_vectors(irradiance.vertices, self._mesh.uv.y),
                floor_irradiance=Table.pack_vectors(irradiance.floor),
                floor_probes=solver.floor_probes,
            )
        frame.updated_solvers.add(solver_index)
        return self._soft_lights[solver_index]

    def _make_image_job(self, frame: _PosedFrame, view: int, soft_light: SoftLight) -> ImageJob:
        camera = self._scene.cameras[view]
        ray_generator: RayGenerator
        if self._scene.shutter:
            ray_generator = MovingRayGenerator(camera, frame.index, self._scene.shutter)
        else:
            ray_generator = StaticRayGenerator(camera, frame.index)
        shader = Shader(
            geometry=frame.geometry,
            normal_and_u=frame.normal_and_u,
            soft_light=soft_light,
            key_lights=self._key_lights,
            textures=self._textures,
            dome_texture=self._dome_texture,
        )
        return ImageJob(camera, frame.index, self._films[camera.size], ray_generator, shader, frame.mesh.positions)

"""The check that a machine passes before it gets a scene: it sees the run's files, and it renders a test image."""

from contextlib import closing

import numpy as np

from mvkubric.common.errors import MvkubricError
from mvkubric.common.stage_timer import StageTimer
from mvkubric.scene_specs.cameras.projection import make_camera, make_centred_intrinsics, make_look_at_extrinsics
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.scene import Body, Material, Scene, SurfacePoints
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.assets.model import GREY
from mvkubric.worker.builders.factory import create_scene_builder
from mvkubric.worker.jobs import HealthCheckJob, HealthCheckResult
from mvkubric.worker.render import RenderSettings, open_renderer
from mvkubric.worker.version import get_code_version

_IMAGE_SIZE = (32, 32)
_OBJECT_SIZE = 2
_OBJECT_POSITION = np.array([0.0, 0.0, 1.0])
_CAMERA_POSITION = np.array([3.0, 2.0, 3.0])


def run_health_check(job: HealthCheckJob) -> HealthCheckResult:
    """Render one of the run's objects under one of its HDRIs. Raise `MvkubricError` if this machine cannot."""
    if job.version != get_code_version():
        raise MvkubricError(
            f"it runs mvkubric {get_code_version()} and the driver runs {job.version}; install the same version"
        )
    if job.marker:
        if not job.marker.is_file():
            raise MvkubricError(f"it cannot see {job.marker.parent.parent}; mount that directory at the same path")
        job.marker.touch()  # Fails on a read-only mount.

    library = AssetLibrary(job.recipe, job.recorded_assets)
    scene = _build_test_scene(job.recipe, library)
    settings = RenderSettings(job.engine, job.recipe.render.device, job.recipe.render.quality, job.threads)
    with closing(open_renderer(scene, library.load_scene_assets(scene), settings, StageTimer())) as renderer:
        image = renderer.render_image(0, 0)
    if np.ptp(image[..., :3]) == 0:
        raise MvkubricError(f"{job.engine} rendered a blank image on {renderer.device}; check the driver")
    return HealthCheckResult(device=renderer.device)


def _build_test_scene(recipe: Recipe, library: AssetLibrary) -> Scene:
    selection = library.sample_assets(recipe.splits.list_scenes()[0])
    asset = library.get_reference("objects", (selection.thrown + selection.resting)[0])
    poses = np.eye(4)[None]
    poses[0, :3, 3] = _OBJECT_POSITION
    keeps_material = create_scene_builder(recipe, library).uses_library_materials
    body = Body(
        asset=asset,
        scale=_OBJECT_SIZE / library.load_model(asset).size,
        thrown=True,
        poses=poses,
        material=None if keeps_material else Material(colour=GREY),
    )
    intrinsics = make_centred_intrinsics(_IMAGE_SIZE, 35, 32)
    extrinsics = make_look_at_extrinsics(_CAMERA_POSITION, _OBJECT_POSITION)
    return Scene(
        seed=0,
        id=0,
        redraws=(),
        fps=1,
        pixel_size=0.2,
        hdri=library.get_reference("hdris", selection.hdri),
        bodies=(body,),
        cameras=(make_camera(_IMAGE_SIZE, intrinsics, extrinsics, 1),),
        points=SurfacePoints(np.zeros(0, int), np.zeros((0, 3))),
    )

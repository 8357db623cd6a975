"""One scene, from its recipe to its published trial."""

import os
import resource
import tempfile
from contextlib import closing

from mvkubric.common.errors import MvkubricError
from mvkubric.common.stage_timer import StageTimer
from mvkubric.postprocess.read.reader import open_trials
from mvkubric.postprocess.store.dataset_store import DatasetStore
from mvkubric.postprocess.store.loose_trials import create_trial
from mvkubric.postprocess.store.manifest import GENERATOR_VERSION
from mvkubric.scene_specs.assets.records import RecordedAssets
from mvkubric.scene_specs.scene import AssetRef, Scene
from mvkubric.scene_specs.splits import format_scenes
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.builders.factory import create_scene_builder
from mvkubric.worker.builders.protocol import FUNCTION_ASSET_PREFIX, SceneBuilder
from mvkubric.worker.builders.scene_assembly import add_cameras, build_scene
from mvkubric.worker.jobs import SceneJob, SceneResult
from mvkubric.worker.labels.label_writer import LabelWriter, write_frames
from mvkubric.worker.render import RenderSettings, open_renderer


def generate_scene(job: SceneJob) -> SceneResult:
    """Build, render and label the scene `job.key`, and publish it as a loose trial of the dataset `job.root`."""
    recipe = job.recipe
    timer = StageTimer()
    timer.seconds["start-up"] = resource.getrusage(resource.RUSAGE_SELF).ru_utime
    store = DatasetStore(job.root)
    recorded_assets = store.get_manifest().assets

    with create_trial(store.layout, job.key) as trial_directory:
        # Temporary files go into the staging directory, which is removed even if this process is killed.
        tempfile.tempdir = os.environ["TMPDIR"] = str(trial_directory.parents[1])

        # 1. Build the scene. When a dataset is extended, its saved scene gets more cameras instead.
        with timer("physics"):
            library = AssetLibrary(recipe, recorded_assets)
            if job.base:
                base_trial = open_trials(job.base.root, format_scenes([job.key]))[0]
                scene = add_cameras(base_trial.read_scene(), recipe, library, job.key)
            else:
                scene = build_scene(recipe, job.key, library)

        # 2. Load its meshes and its HDRI.
        with timer("assets"):
            _validate_assets(scene, create_scene_builder(recipe, library), recorded_assets)
            assets = library.load_scene_assets(scene)

        # 3. Render each new view of each frame, and write it with its labels.
        with timer("labels"):
            label_writer = LabelWriter(scene, assets.models, recipe, trial_directory, timer)
            first_new_view = 0
            if job.base:
                label_writer.inherit_views(base_trial, job.base.link)
                first_new_view = len(base_trial.views)
        settings = RenderSettings(job.engine, job.device, recipe.render.quality, job.threads, recipe.render.light)
        with closing(open_renderer(scene, assets, settings, timer)) as renderer:
            write_frames(scene, range(first_new_view, len(scene.cameras)), renderer, label_writer, job.threads)

        # 4. Write the tracks and the metadata. Leaving the block adds the checksums and publishes the trial.
        provenance = {
            "generator": "mvkubric",
            "generator_version": GENERATOR_VERSION,
            "engine": job.engine,
            "quality": settings.quality,
            "device": renderer.device,
        }
        with timer("encoding"):
            label_writer.finish_trial(job.key.split == "test", provenance)

    return _measure_usage(renderer.device, timer)


def _validate_assets(scene: Scene, builder: SceneBuilder, recorded_assets: RecordedAssets) -> None:
    """An asset may have changed since the driver checked it, or differ on this machine."""
    references = [("hdris", scene.hdri), *(("objects", body.asset) for body in scene.bodies)]
    for kind, source in builder.get_source_records().items():
        references += [(kind, AssetRef(name, asset.sha256)) for name, asset in source.used.items()]
    for kind, reference in references:
        recorded = recorded_assets[kind].used.get(reference.id)
        is_recorded = recorded is not None and recorded.sha256 == reference.digest
        if not is_recorded and not reference.id.startswith(FUNCTION_ASSET_PREFIX):
            raise MvkubricError(f"asset {reference.id!r} is not the one that dataset.yaml records; restore it")


def _measure_usage(device: str, timer: StageTimer) -> SceneResult:
    usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    total_seconds = sum(usage.ru_utime + usage.ru_stime for usage in usages)
    peak_bytes = 1024 * sum(usage.ru_maxrss for usage in usages)
    return SceneResult(device=device, core_seconds={**timer.seconds, "all": total_seconds}, peak_bytes=peak_bytes)

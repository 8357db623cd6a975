"""The scene builder that calls a recipe's `kubric.function` in a Blender process."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.assets.records import SourceRecord, make_function_record
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.sampling import make_keyed_rng
from mvkubric.scene_specs.scene import AssetRef, Scene
from mvkubric.scene_specs.splits import SceneKey
from mvkubric.worker.assets.hdri import get_hdri_path
from mvkubric.worker.assets.kubric_format import write_collision_files
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.blender.process import BlenderProcess
from mvkubric.worker.blender.program.records import FunctionCall, FunctionFailure, KubricScene
from mvkubric.worker.builders.kubric_function.translation import SceneTranslator
from mvkubric.worker.builders.protocol import RejectedSample, SceneContent


class KubricFunctionBuilder:
    """The `SceneBuilder` for a recipe that names a `kubric.function`.

    Kubric takes seconds to import, so its process is kept after an attempt that this builder rejects, and closed
    after any other.
    """

    uses_library_materials = False
    fallback_attempt_count = 0

    def __init__(self, recipe: Recipe, library: AssetLibrary) -> None:
        self._recipe = recipe
        self._library = library
        self._idle_process: BlenderProcess | None = None

    def create_content(self, key: SceneKey, attempt: int, shutter: float) -> SceneContent:
        """Call the function and translate its scene. See `SceneBuilder.create_content`."""
        process = self._idle_process or BlenderProcess("kubric", "kubric_function", "KubricFunctionService")
        self._idle_process = None
        try:
            # The translation reads the mesh files that the function wrote to this directory.
            with tempfile.TemporaryDirectory(dir=process.scratch_directory) as attempt_directory:
                return self._call_function(process, key, attempt, Path(attempt_directory))
        except RejectedSample:
            if attempt + 1 < self._recipe.redraw.attempts:
                self._idle_process = process
            raise
        finally:
            if self._idle_process is None:
                process.close()

    def get_source_records(self) -> dict[str, SourceRecord]:
        """Return the record of the function's source file."""
        return {"function": make_function_record(self._recipe)}

    def restore_assets(self, key: SceneKey, scene: Scene) -> None:
        """Repeat the attempt that created `scene`, which writes the function's own assets to the cache."""
        self.create_content(key, len(scene.redraws), scene.shutter)

    def find_glossy_assets(self, object_ids: Sequence[str], build_scene: Callable[[SceneKey], Scene]) -> list[str]:
        """Return the glossy objects of the first scene. Building it also reports most errors in the function."""
        bodies = build_scene(self._recipe.splits.list_scenes()[0]).bodies
        return [body.asset.id for body in bodies if not self._library.load_model(body.asset).is_diffuse_for(body)]

    def _call_function(self, process: BlenderProcess, key: SceneKey, attempt: int, directory: Path) -> SceneContent:
        recipe = self._recipe
        sampled_assets = self._library.sample_assets(key)
        object_ids = sampled_assets.resting + sampled_assets.thrown
        object_refs = [self._library.get_reference("objects", asset_id) for asset_id in object_ids]
        hdri_ref = self._library.get_reference("hdris", sampled_assets.hdri)
        hdri_path = get_hdri_path(self._library.unpack_asset("hdris", hdri_ref))
        scratch_directory = directory / "scratch"
        scratch_directory.mkdir()
        rng = make_keyed_rng(recipe.seed, key.id, "function", attempt)
        call = FunctionCall(
            file=str(recipe.kubric.file),
            name=recipe.kubric.name,
            scene_id=key.id,
            split=key.split,
            frame_count=recipe.frames,
            fps=round(recipe.fps),
            seeds=tuple(rng.integers(2**32, size=3).tolist()),
            options=dict(recipe.kubric.options),
            objects=tuple(
                self._write_object(ref, directory / f"object{index}") for index, ref in enumerate(object_refs)
            ),
            hdri={"name": hdri_ref.id, "filename": str(hdri_path)},
            scratch_directory=str(scratch_directory),
        )
        result = process.get_result(object, "call_function", call)
        if isinstance(result, FunctionFailure):
            if result.is_placement_failure:
                raise RejectedSample("Kubric's move_until_no_overlap failed to place an object")
            raise MvkubricError(result.message)
        assert isinstance(result, KubricScene)
        return SceneTranslator(recipe, object_refs, hdri_ref).translate_scene(result)

    def _write_object(self, ref: AssetRef, directory: Path) -> dict[str, object]:
        """Write an object's collision files to a new `directory`. Return the arguments of its `FileBasedObject`."""
        directory.mkdir()
        arguments = write_collision_files(self._library.load_model(ref), directory)
        return {
            **arguments,
            "name": ref.id,
            "asset_id": ref.id,
            "render_filename": None,
            "simulation_filename": str(directory / str(arguments["simulation_filename"])),
        }

"""Deciding what a run does. Nothing here writes a file or starts a process."""

from dataclasses import dataclass, replace
from typing import Self

from mvkubric.common.errors import MvkubricError
from mvkubric.postprocess.format.file_list import CHECKSUM_FILE
from mvkubric.postprocess.store.credits import LICENSE_FILE, README_FILE
from mvkubric.postprocess.store.dataset_store import LAST_PUBLISHED_ID, DatasetStore
from mvkubric.postprocess.store.derivation import is_derived_output
from mvkubric.postprocess.store.layout import INDEX_FILE, SHARD_DIRECTORY
from mvkubric.postprocess.store.links import validate_write_destination
from mvkubric.postprocess.store.manifest import DatasetManifest
from mvkubric.scene_specs.engines import ENGINES, Engine, make_glossy_asset_error
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.splits import SPLITS, SceneKey
from mvkubric.worker.jobs import AssetCheckResult


@dataclass(frozen=True)
class RunPlan:
    """What a run does.

    Attributes:
        store: The dataset.
        recipe: The recipe, with the values that it leaves open taken from the dataset.
        requested_scenes: The scenes that the recipe asks for.
        missing_scenes: Those that the dataset lacks.
        engine: The engine. For a new dataset under `render.engine=auto`, `with_assets` may still change it.
        engine_reason: Why that engine, as a clause.
        recorded_manifest: The manifest that the run must agree with, or None for a new dataset.
        manifest: The dataset's manifest after the run. Its assets are complete only after `with_assets`.
    """

    store: DatasetStore
    recipe: Recipe
    requested_scenes: list[SceneKey]
    missing_scenes: list[SceneKey]
    engine: Engine
    engine_reason: str
    recorded_manifest: DatasetManifest | None
    manifest: DatasetManifest

    def with_assets(self, assets: AssetCheckResult) -> Self:
        """Return the plan for these `assets`. Raise `MvkubricError` if the dataset or the engine cannot take them."""
        engine, engine_reason = _choose_engine(self.recipe, assets.glossy)
        if assets.glossy and not ENGINES[engine].supports_gloss:
            raise make_glossy_asset_error(assets.glossy[0])
        manifest = _make_manifest(self.store, self.recipe, engine, self.recorded_manifest, assets)
        return replace(self, engine=engine, engine_reason=engine_reason, manifest=manifest)


def plan_run(recipe: Recipe, store: DatasetStore, initial_manifest: DatasetManifest | None = None) -> RunPlan:
    """Return the scenes and the engine of a run.

    Args:
        recipe: What the user asks for.
        store: The output directory.
        initial_manifest: The manifest of another dataset, whose scenes this run must reproduce, or None.

    Raises:
        MvkubricError: If the directory holds other work.
    """
    requested_scenes = recipe.splits.list_scenes()
    if not requested_scenes:
        raise MvkubricError("the recipe has no scenes; give it splits, or add --scenes train=1-10")
    if store.manifest is None:
        _validate_new_directory(store)
    if store.is_beside_published:
        _validate_recipe_beside_published(store, recipe, requested_scenes)

    recorded_manifest = store.manifest or initial_manifest
    if store.manifest and initial_manifest:
        recorded_manifest = store.manifest.merge(initial_manifest, store.layout.root)
    if recorded_manifest:
        recipe = apply_recorded_settings(recipe, recorded_manifest)
    engine, engine_reason = _choose_engine(recipe, glossy_ids=[])
    manifest = _make_manifest(store, recipe, engine, recorded_manifest, assets=None)

    present_scenes = store.list_present_scenes()
    _validate_scene_ids(requested_scenes, present_scenes | store.list_absent_scenes())
    missing_scenes = [key for key in requested_scenes if key not in present_scenes]
    for split in {key.split for key in missing_scenes}:
        validate_write_destination(store.layout, store.layout.root / split)
    return RunPlan(store, recipe, requested_scenes, missing_scenes, engine, engine_reason, recorded_manifest, manifest)


def apply_recorded_settings(recipe: Recipe, manifest: DatasetManifest) -> Recipe:
    """Return `recipe` with the engine and the brightness of the dataset's `manifest`, where it leaves those open."""
    if recipe.render.engine == "auto":
        recipe = recipe.with_render_options(engine=manifest.recipe["render"]["engine"])
    if "min_brightness" not in recipe.assets.model_fields_set:
        assets = recipe.assets.model_copy(update={"min_brightness": manifest.recipe["assets"]["min_brightness"]})
        recipe = recipe.model_copy(update={"assets": assets})
    return recipe


def _choose_engine(recipe: Recipe, glossy_ids: list[str]) -> tuple[Engine, str]:
    if recipe.render.engine != "auto":
        return recipe.render.engine, "as the recipe or the dataset says"
    if glossy_ids:
        return "cycles", f"because asset {glossy_ids[0]!r} is glossy"
    if recipe.kubric.function:
        return "cycles", "because a function may add gloss or lamps; if it never does, set render.engine=matte"
    return "matte", "because every asset is diffuse"


def _make_manifest(
    store: DatasetStore,
    recipe: Recipe,
    engine: Engine,
    recorded_manifest: DatasetManifest | None,
    assets: AssetCheckResult | None,
) -> DatasetManifest:
    manifest = DatasetManifest(
        recipe=recipe.with_render_options(engine=engine).get_content_settings(),
        assets=assets.sources if assets else {},
    )
    if recorded_manifest:
        manifest = recorded_manifest.merge(manifest, store.layout.root)
    return manifest.model_copy(update={"beside_published": store.is_beside_published})


def _validate_new_directory(store: DatasetStore) -> None:
    root = store.layout.root
    if store.is_converted or is_derived_output(store.layout):
        raise MvkubricError(f"{root} is a subset, an import or an export that no recipe gives; choose another --out")
    names = [store.get_own_name(name) for name in (README_FILE, LICENSE_FILE, INDEX_FILE, CHECKSUM_FILE)]
    foreign_names = [name for name in names if (root / name).exists()]
    if store.is_beside_published:
        foreign_names += map(str, filter(store.owns_scene, store.layout.list_loose_trials()))
    else:
        # An empty directory is allowed: it may be a link to another disk, or a mount point.
        for name in (*SPLITS, SHARD_DIRECTORY):
            entries = [path.name for path in (root / name).glob("[!.]*") if path.name != "lost+found"]
            if entries or (root / name).is_file():
                foreign_names.append(name)
    if foreign_names:
        raise MvkubricError(f"{root} holds a {foreign_names[0]} that mvkubric did not write; choose another --out")


def _validate_recipe_beside_published(store: DatasetStore, recipe: Recipe, scenes: list[SceneKey]) -> None:
    if not all(map(store.owns_scene, scenes)) or recipe.visibility != "kubric":
        raise MvkubricError(
            f"{store.layout.root} holds trials that mvkubric did not write, taken to be the published dataset. Scenes "
            f"beside it need ids above {LAST_PUBLISHED_ID} and visibility=kubric, as in the preset mv-kubric-more; "
            "or choose another --out"
        )


def _validate_scene_ids(requested_scenes: list[SceneKey], existing_scenes: set[SceneKey]) -> None:
    splits = {key.id: key.split for key in existing_scenes}
    for key in requested_scenes:
        if splits.get(key.id, key.split) != key.split:
            raise MvkubricError(f"scene {key.id} is already in {splits[key.id]}, so it cannot be in {key.split} too")

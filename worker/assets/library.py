"""A recipe's assets, unpacked into the cache and loaded on demand."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mvkubric.common.cache import ensure_cache_entry
from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.assets.exclusion import suggest_exclusion
from mvkubric.scene_specs.assets.manifests import UnreadableAssetError
from mvkubric.scene_specs.assets.records import NO_RECORDS, AssetKind, RecordedAssets
from mvkubric.scene_specs.assets.sampler import AssetSampler
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.scene import AssetRef, Material, Scene
from mvkubric.worker.assets.archived_asset import ArchivedAsset
from mvkubric.worker.assets.builtin import BuiltinHdri, BuiltinObject
from mvkubric.worker.assets.content import AssetContent
from mvkubric.worker.assets.hdri import brighten_hdri
from mvkubric.worker.assets.model import Model, SceneAssets


class AssetLibrary(AssetSampler):
    """An `AssetSampler` that also reads the content of the assets. It takes the same arguments."""

    def __init__(self, recipe: Recipe, recorded_assets: RecordedAssets = NO_RECORDS) -> None:
        super().__init__(recipe, recorded_assets)
        self._recorded_assets = recorded_assets
        self._models: dict[AssetRef, Model] = {}  # Physics, resampling and the renderer all load the same models.

    def get_reference(self, kind: AssetKind, asset_id: str) -> AssetRef:
        """Return the id with the digest of the version that the dataset recorded, or else of the newest version."""
        record = self._recorded_assets.get(kind)
        recorded_digest = record.used[asset_id].sha256 if record and asset_id in record.used else None
        with suggest_exclusion(self._recipe.assets):
            return AssetRef(asset_id, self._find_version(kind, asset_id, recorded_digest).compute_digest())

    def unpack_asset(self, kind: AssetKind, ref: AssetRef) -> Path:
        """Return the cache directory of the asset `ref`, which is unpacked on first use."""

        def fill_cache_entry(directory: Path) -> None:
            content = self._find_version(kind, ref.id, ref.digest)
            if content.compute_digest() != ref.digest:
                raise MvkubricError(f"asset {ref.id!r} is no longer what the scene was made with; restore it")
            content.unpack_files(directory)

        with suggest_exclusion(self._recipe.assets):
            return ensure_cache_entry(ref.digest, fill_cache_entry)

    def load_model(self, ref: AssetRef) -> Model:
        """Return the model of the object `ref`. With `render.flatten`, all its materials are diffuse."""
        if ref not in self._models:
            model = Model.load(self.unpack_asset("objects", ref))
            if self._recipe.render.flatten:
                model = replace(model, materials=(Material(),) * len(model.materials))
            self._models[ref] = model
        return self._models[ref]

    def load_scene_assets(self, scene: Scene) -> SceneAssets:
        """Return the models of the scene's bodies, and its HDRI scaled up to `assets.min_brightness`."""
        models = {body.asset: self.load_model(body.asset) for body in scene.bodies}
        # An HDRI that a `kubric.function` supplies is in no catalogue, and keeps its brightness.
        is_catalogued = scene.hdri.id in self.sources["hdris"].ids
        min_luminance = self._recipe.assets.min_brightness if is_catalogued else 0
        return SceneAssets(models, brighten_hdri(self.unpack_asset("hdris", scene.hdri), min_luminance))

    def _find_version(self, kind: AssetKind, asset_id: str, digest: str | None) -> AssetContent:
        """Return the version of the asset that has `digest`, or the newest version if none has it."""
        source, local_id = self.sources[kind].get_source(asset_id)
        if source.manifest is None:
            return BuiltinObject(local_id) if kind == "objects" else BuiltinHdri(local_id)
        entries = source.list_versions(local_id)
        newest, *older = (ArchivedAsset(source.manifest, source.location, kind, local_id, entry) for entry in entries)
        if digest is not None:
            for version in older:
                with suppress(UnreadableAssetError):  # Users may delete the archives of retired versions.
                    if version.compute_digest() == digest:
                        return version
        return newest

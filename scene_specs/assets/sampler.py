"""Which assets each scene of a recipe uses. It needs only the manifests, so the driver can run it."""

from mvkubric.scene_specs.assets.catalogue import Catalogue
from mvkubric.scene_specs.assets.records import ASSET_KINDS, NO_RECORDS, AssetKind, RecordedAssets, SourceRecord
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.scene_specs.sampling import AssetSelection, sample_assets
from mvkubric.scene_specs.splits import SceneKey


class AssetSampler:
    """Samples asset ids for the scenes of a recipe.

    Args:
        recipe: The recipe. Its remote manifests must be in the cache.
        recorded_assets: The records of the dataset that is being grown or repaired. See `Catalogue`.

    Attributes:
        sources: The catalogue of each kind of asset.
    """

    def __init__(self, recipe: Recipe, recorded_assets: RecordedAssets = NO_RECORDS) -> None:
        self._recipe = recipe
        self.sources = {kind: Catalogue(recipe.assets, kind, recorded_assets.get(kind)) for kind in ASSET_KINDS}

    def describe_source(self, kind: AssetKind) -> SourceRecord:
        """Return a dataset's record of the assets of `kind`, with `used` empty."""
        return self.sources[kind].make_record()

    def sample_assets(self, key: SceneKey) -> AssetSelection:
        """Return the asset ids of the scene `key`."""
        object_pool = self.sources["objects"].get_pool(key.split)
        hdri_pool = self.sources["hdris"].get_pool(key.split)
        return sample_assets(self._recipe, key.id, object_pool, hdri_pool)

    def list_required_assets(self) -> list[tuple[AssetKind, str]]:
        """Return the sorted (kind, id) of every asset that the recipe's scenes use."""
        required: set[tuple[AssetKind, str]] = set()
        asset_count = sum(len(catalogue.ids) for catalogue in self.sources.values())
        for key in self._recipe.splits.list_scenes():
            selection = self.sample_assets(key)
            required.add(("hdris", selection.hdri))
            required.update(("objects", asset_id) for asset_id in selection.resting + selection.thrown)
            if len(required) == asset_count:
                break
        return sorted(required)

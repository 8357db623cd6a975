"""What a dataset records about its assets, under `assets:` in `dataset.yaml`."""

import hashlib
import json
from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal

from mvkubric.common.cache import get_cached_sha256
from mvkubric.common.errors import MvkubricError
from mvkubric.common.records import Record
from mvkubric.scene_specs.recipe.schema import Recipe

AssetKind = Literal["objects", "hdris"]
ASSET_KINDS: tuple[AssetKind, ...] = ("objects", "hdris")


class UsedAsset(Record):
    """An asset that appears in a scene: the digest of its content, and its licence."""

    sha256: str
    license: str


class AssetGroup(Record):
    """One entry of `assets.objects` or `assets.hdris`, with the sorted asset ids that it selected."""

    weight: float
    include: list[str]
    exclude: list[str]
    ids: list[str]


class AssetList(Record):
    """Everything that the sampling of one kind of asset depends on.

    Attributes:
        groups: One group for each entry in the recipe, in the recipe's order.
        hold_out: The value of `assets.hold_out`.
        held_out_ids: The sorted ids that only the test split samples. They may include ids that are in no group.
    """

    groups: list[AssetGroup]
    hold_out: float
    held_out_ids: list[str]

    def list_ids(self) -> list[str]:
        """Return the sorted ids of all groups, without duplicates."""
        return sorted({asset_id for group in self.groups for asset_id in group.ids})

    def compute_fingerprint(self) -> str:
        """Return the SHA-256 that datasets store as `SourceRecord.catalogue`. Its definition must never change."""
        if len(self.groups) == 1:
            text = "\n".join(self.groups[0].ids)
        else:
            text = json.dumps([(group.weight, group.ids) for group in self.groups])
        text += "".join(f"\n-{asset_id}" for asset_id in self.held_out_ids)
        return hashlib.sha256(text.encode()).hexdigest()


class SourceRecord(Record):
    """A dataset's record of one kind of asset.

    Attributes:
        name: The names of the sources.
        catalogue: The fingerprint of the asset list.
        used: The assets that appear in the dataset's scenes, by id.
        asset_list: The list that the scenes sample from. None in format 1, and for a `kubric.function`.
    """

    name: str
    catalogue: str
    used: dict[str, UsedAsset]
    asset_list: AssetList | None = None


type RecordedAssets = Mapping[str, SourceRecord]  # By asset kind, as in `dataset.yaml`.
NO_RECORDS: RecordedAssets = MappingProxyType({})


def make_function_record(recipe: Recipe) -> SourceRecord:
    """Return the record of the recipe's `kubric.function`, which is identified by the content of its file."""
    path = recipe.kubric.file
    if not path.is_file():
        raise MvkubricError(f"kubric.function: there is no {path}; give FILE.py:FUNCTION")
    used_asset = UsedAsset(sha256=get_cached_sha256(path), license="its author's, as are any files that it loads")
    return SourceRecord(name=path.name, catalogue=recipe.kubric.name, used={recipe.kubric.name: used_asset})

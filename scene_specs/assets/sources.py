"""The ids and licences that a source offers. Nothing here reads an archive or needs the renderers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePath

from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.assets.manifests import AssetEntry, AssetManifest, is_remote, read_manifest
from mvkubric.scene_specs.assets.records import AssetKind
from mvkubric.scene_specs.recipe.schema import BUILTIN, SourceSelection

ASSET_TYPES: Mapping[AssetKind, str] = {"objects": "FileBasedObject", "hdris": "Texture"}
DOME_ID = "dome"  # KuBasic lists Kubric's backdrop among its objects.
UNKNOWN_LICENSE = "not stated"

BUILTIN_LICENSE = "CC0 1.0"
BUILTIN_VARIANT_COUNT = 2
BUILTIN_SHAPE_NAMES = (
    *("aeroplane", "bottle", "bowl", "card", "carton", "chair", "cog", "crate", "creature", "dumbbell"),
    *("ladder", "lorry", "mallet", "mug", "plate", "ring", "rock", "table", "tin", "vase"),
)
BUILTIN_HDRI_IDS = ("city", "courtyard", "forest", "interior", "night", "studio", "sunrise", "sunset")


@dataclass(frozen=True)
class SourceListing:
    """The assets of one kind in one source.

    Attributes:
        location: `builtin`, or the path or URL of a manifest.
        kind: The kind of the assets.
        name: The source's name.
        ids: The sorted ids of the current assets of this kind.
        listed_ids: The sorted ids of the current assets of every kind. Kubric chooses its test split among these.
        manifest: The source's manifest, or None for `builtin`.
        removed_ids: The ids of this kind that have only retired versions, which existing datasets may use.
    """

    location: str
    kind: AssetKind
    name: str
    ids: Sequence[str]
    listed_ids: Sequence[str]
    manifest: AssetManifest | None = None
    removed_ids: Sequence[str] = ()

    def select_ids(self, selection: SourceSelection) -> list[str]:
        """Return the sorted ids, current or removed, that the `include` and `exclude` of `selection` leave."""
        included_ids = self._match_patterns(selection.include or ["*"], "include")
        return sorted(included_ids - self._match_patterns(selection.exclude, "exclude"))

    def list_versions(self, asset_id: str) -> list[AssetEntry]:
        """Return the manifest's entries for this id, newest first. A builtin asset has none."""
        if self.manifest is None:
            return []
        entries = [self.manifest.assets.get(asset_id), *reversed(self.manifest.retired_assets.get(asset_id, []))]
        return [entry for entry in entries if entry and entry.asset_type == ASSET_TYPES[self.kind]]

    def get_license(self, asset_id: str) -> str:
        """Return the licence of the asset with this id."""
        if self.manifest is None:
            return BUILTIN_LICENSE
        return self.list_versions(asset_id)[0].license or UNKNOWN_LICENSE

    def needs_download(self, asset_id: str) -> bool:
        """Return whether the asset's archive is remote and missing from the cache."""
        if self.manifest is None or not is_remote(self.location):
            return False
        return not self.manifest.get_archive_path(self.location, asset_id).is_file()

    def _match_patterns(self, patterns: Sequence[str], key: str) -> set[str]:
        """Return the ids that match any pattern. A pattern that equals an id matches only that id."""
        known_ids = {*self.ids, *self.removed_ids}
        matched_ids = set()
        for pattern in patterns:
            if pattern in known_ids:
                matched_ids.add(pattern)
                continue
            matches = [asset_id for asset_id in known_ids if fnmatchcase(asset_id.lower(), pattern.lower())]
            if not matches:
                raise MvkubricError(
                    f"assets.{self.kind}: {key}: {pattern!r} matches no asset of {self.name}, "
                    f"such as {min(known_ids)!r}"
                )
            matched_ids.update(matches)
        return matched_ids


def read_source_listing(location: str, kind: AssetKind) -> SourceListing:
    """List the assets of `kind` at `location`. A remote manifest must be in the cache already."""
    if location == BUILTIN:
        return _make_builtin_listing(kind)
    manifest = read_manifest(location, kind)
    if is_remote(location):  # A cached manifest never changes, and only the current archives are fetched.
        manifest = manifest.model_copy(update={"retired_assets": {}})
    asset_type = ASSET_TYPES[kind]
    asset_ids = {asset_id for asset_id, entry in manifest.assets.items() if entry.asset_type == asset_type}
    if kind == "objects":
        asset_ids.discard(DOME_ID)
    retired_ids = {
        asset_id
        for asset_id, entries in manifest.retired_assets.items()
        if any(entry.asset_type == asset_type for entry in entries)
    }
    path = PurePath(location)
    if not asset_ids and not retired_ids:
        raise MvkubricError(f"assets.{kind}: {path.name} lists no asset of type {asset_type}; choose another manifest")
    return SourceListing(
        location=location,
        kind=kind,
        name=manifest.name or path.stem,
        ids=sorted(asset_ids),
        listed_ids=sorted(manifest.assets),
        manifest=manifest,
        removed_ids=sorted(retired_ids - asset_ids),
    )


def _make_builtin_listing(kind: AssetKind) -> SourceListing:
    if kind == "hdris":
        name = "Poly Haven HDRIs by Greg Zaal, as shipped in Blender"
        return SourceListing(BUILTIN, kind, name, BUILTIN_HDRI_IDS, BUILTIN_HDRI_IDS)
    asset_ids = sorted(f"{name}_{index}" for name in BUILTIN_SHAPE_NAMES for index in range(BUILTIN_VARIANT_COUNT))
    return SourceListing(BUILTIN, kind, "mvkubric procedural objects", asset_ids, asset_ids)

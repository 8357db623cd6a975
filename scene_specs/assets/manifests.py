"""Kubric's asset manifests: their schema, and the paths of a manifest and its archives on disk."""

import hashlib
import json
import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import BaseModel, StringConstraints, ValidationError

from mvkubric.common.cache import get_cache_root
from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.assets.records import ASSET_KINDS, AssetKind
from mvkubric.scene_specs.recipe.schema import BUILTIN, AssetSettings, Recipe, SourceSelection

MAX_MANIFEST_BYTES = 500 * 10**6
NOT_FETCHED_MESSAGE = (
    "has not been fetched into this machine's cache; share MVKUBRIC_CACHE, or run `mvkubric assets fetch` here"
)


class UnreadableAssetError(MvkubricError):
    """One asset's archive is missing or invalid. The other assets of its source may be usable.

    Attributes:
        location: The path or URL of the manifest.
        asset_id: The asset's id in that manifest.
    """

    def __init__(self, message: str, location: str = "", asset_id: str = "") -> None:
        super().__init__(message)
        self.location = location
        self.asset_id = asset_id


class AssetEntry(BaseModel):
    """One asset in a manifest.

    Attributes:
        asset_type: Kubric's class, such as `FileBasedObject` or `Texture`.
        license: The licence, for a dataset's credits.
        path: The archive, relative to the archive directory. Empty means `<id>.tar.gz`, and None means no archive.
        sha256: The archive's checksum. Kubric's own manifests have none.
        kwargs: The arguments of Kubric's class, such as file names and the mass.
    """

    asset_type: str
    license: str | None = None
    path: str | None = ""
    sha256: Annotated[str, StringConstraints(to_lower=True)] | None = None
    kwargs: dict[str, Any] = {}

    def get_archive_name(self, location: str, asset_id: str) -> str:
        """Return the archive's relative path, given that this is the entry `asset_id` of the manifest at `location`."""
        if self.path is None:
            raise UnreadableAssetError(f"asset {asset_id!r} has no archive: its path is null", location, asset_id)
        return self.path or f"{asset_id}.tar.gz"


class AssetManifest(BaseModel):
    """A source of assets. Kubric ignores the last two fields, which `assets import` writes.

    Attributes:
        name: The source's name.
        data_dir: The archive directory, if it is not the manifest's own.
        assets: The current entries, by id.
        retired_assets: The entries of files that have changed or been removed since they were imported, by id and
            oldest first. Only the datasets that recorded them use them.
        earlier_asset_ids: The sorted keys of `assets` before each import that changed them.
    """

    name: str | None = None
    data_dir: str | None = None
    assets: dict[str, AssetEntry]
    retired_assets: dict[str, list[AssetEntry]] = {}
    earlier_asset_ids: list[list[str]] = []

    def get_archive_directory(self, location: str) -> Path:
        """Return the local directory of the archives, given that this manifest was read from `location`."""
        manifest_directory = get_local_manifest_path(location).parent
        # In a manifest that was downloaded, `data_dir` still names the bucket.
        data_directory = manifest_directory / (self.data_dir or "")
        return data_directory.resolve() if not is_remote(location) and data_directory.is_dir() else manifest_directory

    def get_archive_path(self, location: str, asset_id: str, entry: AssetEntry | None = None) -> Path:
        """Return the local path of an asset's archive. `entry` selects a version other than the current one."""
        name = PurePosixPath((entry or self.assets[asset_id]).get_archive_name(location, asset_id))
        if is_remote(location) and (name.is_absolute() or ".." in name.parts or not name.name):
            raise UnreadableAssetError(
                f"the archive of asset {asset_id!r}, {name}, would lie outside its source's directory",
                location,
                asset_id,
            )
        return self.get_archive_directory(location) / name


def is_remote(location: str) -> bool:
    """Return whether `location` is a URL rather than a path."""
    return "://" in location


def get_selections(settings: AssetSettings, kind: AssetKind) -> tuple[SourceSelection, ...]:
    """Return the entries of `assets.objects` or `assets.hdris`."""
    return settings.objects if kind == "objects" else settings.hdris


def get_local_manifest_path(location: str) -> Path:
    """Return the path of the manifest at `location`. A remote one has a cache directory, shared with its archives."""
    if not is_remote(location):
        return Path(location)
    # Recipes are printed and saved with datasets, and a manifest's query would not apply to its archives' URLs.
    if re.search(r"^[^/]*//[^/]*@|\?", location):
        raise MvkubricError("a manifest's URL may have neither a query nor a password; put the password in ~/.netrc")
    cache_key = hashlib.sha256(location.encode()).hexdigest()[:16]
    return get_cache_root() / "downloads" / cache_key / "manifest.json"


def parse_manifest(path: Path, subject: str = "it") -> AssetManifest:
    """Parse the file at `path`. Raise ValueError, whose message starts with `subject`, if it is not a manifest."""
    try:
        return AssetManifest.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        first_error = error.errors()[0]
        field = ".".join(map(str, first_error["loc"]))
        raise ValueError(f"{subject} is not a Kubric manifest: {field}: {first_error['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{subject} is not JSON: {error}") from None


def read_manifest(location: str, kind: AssetKind | None = None) -> AssetManifest:
    """Read the manifest at `location` from disk or from the cache. With `kind`, errors name the recipe's key."""
    path = get_local_manifest_path(location)
    prefix = f"assets.{kind}: " if kind else ""
    if not path.is_file():
        if is_remote(location):
            raise MvkubricError(f"{prefix}{location} {NOT_FETCHED_MESSAGE}")
        raise MvkubricError(f"{prefix}{path} is not a file; give a Kubric manifest (.json), its URL, or `{BUILTIN}`")
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise MvkubricError(f"{prefix}{path} is larger than {MAX_MANIFEST_BYTES:,} bytes; split it into several")
    try:
        return parse_manifest(path, f"{prefix}{path}")
    except ValueError as error:
        raise MvkubricError(str(error)) from None


def list_input_directories(recipe: Recipe) -> set[Path]:
    """Return the directories outside the cache that hold the recipe's manifests, archives and `kubric.function`."""
    directories = {recipe.kubric.file.parent} if recipe.kubric.function else set()
    for kind in ASSET_KINDS:
        for location in {selection.source for selection in get_selections(recipe.assets, kind)}:
            if location != BUILTIN and not is_remote(location):
                directories.add(Path(location).parent)
                directories.add(read_manifest(location, kind).get_archive_directory(location))
    return directories

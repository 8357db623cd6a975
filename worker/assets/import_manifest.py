"""The manifest of an imported source, updated so that existing datasets and a user's edits stay valid.

Besides the keys of `AssetManifest`, it has:

- `license`: the licence that new entries get.
- `imported_files`: the input files that have been imported. One that has no entry was deleted by the user.
- `input_files` in each entry: the SHA-256 of every file that it was converted from.
"""

import copy
import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mvkubric.common.files import write_text_atomically
from mvkubric.scene_specs.assets.manifests import AssetEntry, AssetManifest, read_manifest
from mvkubric.scene_specs.assets.sources import UNKNOWN_LICENSE
from mvkubric.worker.assets.conversion import JsonEntry


class ImportManifest:
    """The JSON of the manifest at `path`, which need not exist. Unknown keys and entries are preserved.

    Attributes:
        path: The manifest's path.
        entries: The current entries, by id.
        archive_directory: The directory that the entries' `path` values are relative to.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._saved_content: dict[str, Any] = {"name": path.parent.name, "version": "1.0", "assets": {}}
        self._validated = AssetManifest(assets={})
        if path.is_file():
            self._validated = read_manifest(str(path))
            self._saved_content = json.loads(path.read_bytes())
        self._content = copy.deepcopy(self._saved_content)
        self._retired_entries: dict[str, list[JsonEntry]] = self._content.get("retired_assets", {})
        self.entries: dict[str, JsonEntry] = self._content["assets"]
        self.archive_directory = self._validated.get_archive_directory(str(path))
        # Release 0.2.0 stored the licence only in the entries.
        license_counts = Counter(self.entries[asset_id].get("license") for asset_id in self.get_current_files())
        self._content.setdefault(
            "license", max(license_counts, key=license_counts.__getitem__, default=UNKNOWN_LICENSE)
        )

    def list_all_ids(self) -> set[str]:
        """Return the ids of the current and the retired entries."""
        return {*self.entries, *self._retired_entries}

    def get_current_files(self) -> dict[str, Path]:
        """Return the input file of each current entry, by id. Entries that a user wrote have none."""
        return _get_original_files(self.entries.items())

    def get_removed_files(self) -> dict[str, Path]:
        """Return the input file of each asset that has only retired entries, by id."""
        removed_ids = [asset_id for asset_id in self._retired_entries if asset_id not in self.entries]
        return _get_original_files(
            (asset_id, entry) for asset_id in removed_ids for entry in self.list_versions(asset_id)
        )

    def list_deleted_files(self) -> set[Path]:
        """Return the input files whose entries the user deleted from the manifest."""
        return set(map(Path, self._saved_content.get("imported_files", []))) - set(self.get_current_files().values())

    def list_versions(self, asset_id: str) -> list[JsonEntry]:
        """Return the entries of `asset_id`, newest first."""
        current = [self.entries[asset_id]] if asset_id in self.entries else []
        return [*current, *reversed(self._retired_entries.get(asset_id, []))]

    def get_archive_path(self, asset_id: str, entry: JsonEntry) -> Path:
        """Return the archive of `entry`, which is a version of `asset_id`."""
        return self.archive_directory / (entry.get("path") or f"{asset_id}.tar.gz")

    def get_validated_entry(self, asset_id: str) -> tuple[AssetManifest, AssetEntry]:
        """Return the manifest and the current entry of `asset_id` as `ArchivedAsset` takes them."""
        return self._validated, AssetEntry.model_validate(self.entries[asset_id])

    def set_name(self, name: str) -> None:
        """Set the source's name."""
        self._content["name"] = name

    def set_license(self, license_name: str) -> None:
        """Set the licence of new entries, and of the imported entries whose licence the user has not edited."""
        for asset_id in (*self.get_current_files(), *self.get_removed_files()):
            for entry in self.list_versions(asset_id):
                if entry.get("license") == self._content["license"]:
                    entry["license"] = license_name
        self._content["license"] = license_name

    def set_entry(self, asset_id: str, entry: JsonEntry) -> None:
        """Make `entry` the current version of `asset_id`, with the user's edits, and retire the previous version."""
        versions = self.list_versions(asset_id)
        new_entry = _apply_user_edits(versions[0], entry) if versions else entry | {"license": self._content["license"]}
        retired = [version for version in reversed(versions) if not _have_same_digest(version, new_entry)]
        self.entries[asset_id] = new_entry
        self._retired_entries.pop(asset_id, None)
        if retired:
            self._retired_entries[asset_id] = retired

    def retire_entry(self, asset_id: str) -> None:
        """Remove `asset_id` from the current entries, and keep it for the datasets that recorded it."""
        self._retired_entries.setdefault(asset_id, []).append(self.entries.pop(asset_id))

    def write_file(self, deleted_files: Iterable[Path]) -> None:
        """Save the manifest if it has changed. `deleted_files` are the input files that stay without an entry."""
        imported_files = {*self.get_current_files().values(), *deleted_files}
        self._content["imported_files"] = sorted(file.as_posix() for file in imported_files)
        self._content.pop("retired_assets", None)
        if self._retired_entries:
            self._content["retired_assets"] = self._retired_entries
        # A format 1 dataset records only the fingerprint of its asset list, and finds the list among these.
        saved_ids = sorted(self._saved_content["assets"])
        if saved_ids and saved_ids != sorted(self.entries) and saved_ids not in self._validated.earlier_asset_ids:
            self._content["earlier_asset_ids"] = [*self._validated.earlier_asset_ids, saved_ids]
        if self._content != self._saved_content:
            write_text_atomically(self.path, json.dumps(self._content, indent=2) + "\n")


def _get_original_files(entries: Iterable[tuple[str, JsonEntry]]) -> dict[str, Path]:
    files = {}
    for asset_id, entry in entries:
        match entry:
            case {"metadata": {"original_file": str(file)}}:
                files[asset_id] = Path(file)
    return files


def _have_same_digest(first: JsonEntry, second: JsonEntry) -> bool:
    return all(first.get(key) == second.get(key) for key in ("asset_type", "sha256", "kwargs"))


def _apply_user_edits(previous: JsonEntry, entry: JsonEntry) -> JsonEntry:
    """Return `entry` with the licence, category, edited mass and additional keys of the `previous` version."""
    merged = {key: value for key, value in previous.items() if key != "path"} | entry
    merged["license"] = previous.get("license")
    if previous["asset_type"] == entry["asset_type"]:
        previous_kwargs = previous.get("kwargs", {})
        merged["kwargs"] = previous_kwargs | entry.get("kwargs", {})
        merged["metadata"] = previous["metadata"] | entry["metadata"]
        merged["metadata"]["category"] = previous["metadata"].get("category", "None")
        # An import sets the mass to the volume, so any other value is the user's.
        if "mass" in previous_kwargs and previous_kwargs["mass"] != previous["metadata"].get("volume"):
            merged["kwargs"]["mass"] = previous_kwargs["mass"]
    return merged

"""Checking and downloading a run's assets before it starts. Only the driver downloads; workers need no network."""

from dataclasses import dataclass
from pathlib import Path

from mvkubric.cluster.launch.container import Container
from mvkubric.cluster.launch.process import run_worker_process
from mvkubric.common.downloads import DownloadError
from mvkubric.common.progress import Progress, ProgressCallback
from mvkubric.scene_specs.assets.exclusion import suggest_exclusion
from mvkubric.scene_specs.assets.fetching import (
    estimate_archive_bytes,
    fetch_archives,
    fetch_manifest,
    is_manifest_available,
)
from mvkubric.scene_specs.assets.manifests import get_local_manifest_path, is_remote
from mvkubric.scene_specs.assets.records import ASSET_KINDS, NO_RECORDS, RecordedAssets
from mvkubric.scene_specs.assets.sampler import AssetSampler
from mvkubric.scene_specs.recipe.schema import Recipe
from mvkubric.worker.jobs import AssetCheckJob, AssetCheckResult


@dataclass(frozen=True)
class FetchResult:
    """The outcome of `assets fetch`.

    Attributes:
        manifests: The cached copies of the remote manifests. Their archives are in the same directories.
        assets: The number of assets that were requested.
        downloaded: The number of archives that this call downloaded.
    """

    manifests: list[Path]
    assets: int
    downloaded: int


def inspect_assets(
    recipe: Recipe, container: Container | None, unpack: bool = False, recorded_assets: RecordedAssets = NO_RECORDS
) -> AssetCheckResult:
    """Check the assets of the recipe's scenes in a worker process. It downloads manifests, but no archives.

    Args:
        recipe: The recipe.
        container: The container that runs the worker, or None to run it on the host.
        unpack: Whether to unpack the assets into the cache, provided that no archive is missing.
        recorded_assets: The records of the dataset that is being grown or repaired.
    """
    for location in _list_remote_locations(recipe):
        fetch_manifest(location)
    job = AssetCheckJob(recipe=recipe, unpack=unpack, recorded_assets=dict(recorded_assets))
    return run_worker_process(job, AssetCheckResult, container)


def fetch_missing_assets(
    recipe: Recipe,
    inspection: AssetCheckResult,
    container: Container | None,
    progress: ProgressCallback,
    recorded_assets: RecordedAssets = NO_RECORDS,
) -> AssetCheckResult:
    """Download the archives that `inspection` found missing, unpack every asset, and return the new inspection.

    `inspection` is the result of `inspect_assets` for the same arguments. It is returned if nothing is missing.
    """
    if not inspection.unfetched:
        return inspection
    _fetch_missing_archives(recipe, inspection, progress)
    progress(Progress(0, len(recipe.splits.list_scenes()), "Unpacking the assets."))
    return inspect_assets(recipe, container, unpack=True, recorded_assets=recorded_assets)


def fetch_recipe_assets(recipe: Recipe, container: Container | None, progress: ProgressCallback) -> FetchResult:
    """Download the archives that the recipe's scenes use. `container` is as in `inspect_assets`."""
    inspection = inspect_assets(recipe, container)
    present_count = sum(len(inspection.sources[kind].used) for kind in ASSET_KINDS)
    missing_count = sum(map(len, inspection.unfetched.values()))
    downloaded_count = _fetch_missing_archives(recipe, inspection, progress)
    manifest_paths = [get_local_manifest_path(location) for location in _list_remote_locations(recipe)]
    return FetchResult(manifest_paths, present_count + missing_count, downloaded_count)


def fetch_manifest_assets(location: str, progress: ProgressCallback) -> FetchResult:
    """Download every archive that the manifest at the URL `location` lists."""
    asset_ids = [asset_id for asset_id, entry in fetch_manifest(location).assets.items() if entry.path is not None]
    downloaded_count = fetch_archives(location, asset_ids, progress)
    return FetchResult([get_local_manifest_path(location)], len(asset_ids), downloaded_count)


def estimate_download_bytes(recipe: Recipe, recorded_assets: RecordedAssets = NO_RECORDS) -> int | None:
    """Estimate the size of the archives that the recipe's scenes use and the cache lacks.

    It runs in this process, needs no renderer, and writes only the remote manifests, into the cache.

    Args:
        recipe: The recipe, with only the scenes that are still to be generated.
        recorded_assets: The records of the dataset that is being grown.

    Returns:
        The bytes to download, or None if a server cannot be reached or does not give sizes.
    """
    locations = _list_remote_locations(recipe)
    if not locations:
        return 0
    # A download retries for minutes, so one short request comes first.
    if not all(map(is_manifest_available, locations)):
        return None
    try:
        for location in locations:
            fetch_manifest(location)
    except DownloadError:
        return None

    sampler = AssetSampler(recipe, recorded_assets)
    missing_ids: dict[tuple[str, str], set[str]] = {}  # By location and kind: HDRIs and objects differ in size.
    for kind, asset_id in sampler.list_required_assets():
        if sampler.sources[kind].needs_download(asset_id):
            location, local_id = sampler.sources[kind].get_origin(asset_id)
            missing_ids.setdefault((location, kind), set()).add(local_id)

    total_bytes = 0
    for (location, _), asset_ids in missing_ids.items():
        archive_bytes = estimate_archive_bytes(location, sorted(asset_ids))
        if archive_bytes is None:
            return None
        total_bytes += archive_bytes
    return total_bytes


def _list_remote_locations(recipe: Recipe) -> list[str]:
    return list(filter(is_remote, recipe.assets.list_locations()))


def _fetch_missing_archives(recipe: Recipe, inspection: AssetCheckResult, progress: ProgressCallback) -> int:
    with suggest_exclusion(recipe.assets):
        return sum(
            fetch_archives(location, asset_ids, progress) for location, asset_ids in inspection.unfetched.items()
        )

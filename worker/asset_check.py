"""Checking a run's assets before its first scene."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from mvkubric.common.parallel import count_usable_cores
from mvkubric.scene_specs.assets.records import ASSET_KINDS, AssetKind, SourceRecord, UsedAsset
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.builders.factory import create_scene_builder
from mvkubric.worker.builders.scene_assembly import build_scene
from mvkubric.worker.jobs import AssetCheckJob, AssetCheckResult

MAX_UNPACKING_THREADS = 8  # Each may hold a gigabyte of texture.


def check_assets(job: AssetCheckJob) -> AssetCheckResult:
    """Hash, and on request unpack, the assets that the scenes of `job.recipe` use."""
    recipe = job.recipe
    library = AssetLibrary(recipe, job.recorded_assets)
    local_ids: dict[AssetKind, list[str]] = {kind: [] for kind in ASSET_KINDS}
    unfetched_ids = defaultdict(list)
    for kind, asset_id in library.list_required_assets():
        if library.sources[kind].needs_download(asset_id):
            location, source_asset_id = library.sources[kind].get_origin(asset_id)
            unfetched_ids[location].append(source_asset_id)
        else:
            local_ids[kind].append(asset_id)
    unpack = job.unpack and not unfetched_ids

    sources: dict[str, SourceRecord] = {}
    with ThreadPoolExecutor(min(count_usable_cores(), MAX_UNPACKING_THREADS)) as pool:
        for kind, asset_ids in local_ids.items():
            used_assets = pool.map(partial(_check_asset, library, kind, unpack), asset_ids)
            used = dict(zip(asset_ids, used_assets, strict=True))
            sources[kind] = library.describe_source(kind).model_copy(update={"used": used})
    builder = create_scene_builder(recipe, library)
    sources |= builder.get_source_records()

    glossy_ids = []
    if unpack:
        glossy_ids = builder.find_glossy_assets(local_ids["objects"], lambda key: build_scene(recipe, key, library))
    return AssetCheckResult(
        sources=sources,
        glossy=[] if recipe.render.flatten else sorted(glossy_ids),
        unfetched=unfetched_ids,
        unrecorded_count=sum(catalogue.unrecorded_count for catalogue in library.sources.values()),
    )


def _check_asset(library: AssetLibrary, kind: AssetKind, unpack: bool, asset_id: str) -> UsedAsset:
    reference = library.get_reference(kind, asset_id)
    if unpack:
        library.unpack_asset(kind, reference)
    return UsedAsset(sha256=reference.digest, license=library.sources[kind].get_license(asset_id))

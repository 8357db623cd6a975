"""The API functions that download and import assets."""

from pathlib import Path
from typing import TYPE_CHECKING

from mvkubric.api.arguments import Overrides, PathLike, convert_os_errors, make_container, resolve_recipe
from mvkubric.cluster.asset_prefetch import FetchResult, fetch_manifest_assets, fetch_recipe_assets
from mvkubric.cluster.launch.container import Runtime
from mvkubric.common.errors import MvkubricError, describe_import_error
from mvkubric.common.progress import ProgressCallback, ignore_progress
from mvkubric.scene_specs.assets.manifests import is_remote
from mvkubric.scene_specs.recipe.schema import Recipe

if TYPE_CHECKING:
    from mvkubric.cluster.asset_import import AssetImportResult


@convert_os_errors()
def fetch_assets(
    source: Recipe | PathLike,
    *,
    scenes: str | None = None,
    overrides: Overrides | None = None,
    image: str | None = None,
    runtime: Runtime | None = None,
    progress: ProgressCallback = ignore_progress,
) -> FetchResult:
    """Download assets into the cache.

    Args:
        source: A manifest's URL, for all of its assets; or a recipe, for those that its scenes use.
        scenes: As for `generate`.
        overrides: As for `generate`.
        image: As for `generate`.
        runtime: As for `generate`.
        progress: Called with a `Progress` after each archive.
    """
    if isinstance(source, str) and is_remote(source):
        if scenes or overrides:
            raise MvkubricError("--scenes and --set go with a recipe, not with a manifest's URL")
        return fetch_manifest_assets(source.strip(), progress)
    return fetch_recipe_assets(resolve_recipe(source, overrides, scenes), make_container(image, runtime), progress)


@convert_os_errors()
def import_assets(
    directory: PathLike,
    out: PathLike,
    *,
    name: str | None = None,
    license: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> AssetImportResult:
    """Convert meshes, zipped scans and HDRIs into an asset source in Kubric's format. A bad file is skipped.

    Args:
        directory: The directory with the files.
        out: The source's directory, which gets a `manifest.json`.
        name: The source's name in datasets' credits. The default is the name of `out`.
        license: The assets' licence in those credits, such as `CC BY 4.0`.
        progress: Called with a `Progress` after each file.
    """
    try:
        from mvkubric.cluster import asset_import
    except ImportError as error:
        raise MvkubricError(describe_import_error(error)) from None
    return asset_import.import_assets(Path(directory).resolve(), Path(out).resolve(), name, license, progress)

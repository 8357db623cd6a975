"""Downloading a remote manifest and its archives into the cache."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from statistics import fmean
from threading import Event
from urllib.parse import quote, urljoin, urlsplit

from mvkubric.common.archives import MAX_UNPACKED_BYTES, validate_archive
from mvkubric.common.downloads import DownloadError, download_file, get_remote_size, redact_url
from mvkubric.common.errors import MvkubricError
from mvkubric.common.progress import Progress, ProgressCallback
from mvkubric.scene_specs.assets.manifests import (
    MAX_MANIFEST_BYTES,
    AssetManifest,
    UnreadableAssetError,
    get_local_manifest_path,
    parse_manifest,
    read_manifest,
)

MIRROR_VARIABLE = "MVKUBRIC_MIRROR"
BUCKET_BASE_URL = "https://storage.googleapis.com"
CONNECTION_COUNT = 8
SIZE_SAMPLE_COUNT = 24  # Archives whose size is requested for an estimate, all at once.
BUCKET_ADVICE = (
    f"Set {MIRROR_VARIABLE} to a mirror; or download Google's Scanned Objects and Poly Haven's HDRIs from their "
    "makers, run `mvkubric assets import DIRECTORY --out OUT`, and set assets.objects and assets.hdris to "
    "OUT/manifest.json"
)


def fetch_manifest(location: str) -> AssetManifest:
    """Return the manifest at the URL `location`. It is downloaded only if the cache lacks it."""
    url = _get_http_url(location)
    path = get_local_manifest_path(location)
    if not path.is_file():
        with _add_bucket_advice(location):
            download_file(url, path, None, MAX_MANIFEST_BYTES, parse_manifest, Event())
    return read_manifest(location)


def is_manifest_available(location: str) -> bool:
    """Return whether the manifest at the URL `location` is cached, or its server answers one request for it."""
    url = _get_http_url(location)
    return get_local_manifest_path(location).is_file() or get_remote_size(url) is not None


def fetch_archives(location: str, asset_ids: Iterable[str], progress: ProgressCallback) -> int:
    """Download archives of the manifest at the URL `location`, and return how many the cache lacked.

    The first error stops the other downloads. Complete and partial files are kept for the next run.
    """
    manifest = fetch_manifest(location)
    stop_event = Event()

    def fetch_archive(asset_id: str) -> bool:
        url = _get_archive_url(location, manifest, asset_id)
        path = manifest.get_archive_path(location, asset_id)
        sha256 = manifest.assets[asset_id].sha256
        try:
            return download_file(url, path, sha256, MAX_UNPACKED_BYTES, validate_archive, stop_event)
        except DownloadError:
            raise  # The server or the network failed, not this asset.
        except MvkubricError as error:
            raise UnreadableAssetError(str(error), location, asset_id) from None

    downloaded_count = 0
    with _add_bucket_advice(location), ThreadPoolExecutor(CONNECTION_COUNT) as pool:
        try:
            futures = [pool.submit(fetch_archive, asset_id) for asset_id in asset_ids]
            progress(Progress(0, len(futures), f"Fetching {len(futures):,} assets of {redact_url(location)}."))
            for completed_count, future in enumerate(as_completed(futures), start=1):
                downloaded_count += future.result()
                progress(Progress(completed_count, len(futures)))
        finally:
            stop_event.set()
            pool.shutdown(cancel_futures=True)
    return downloaded_count


def estimate_archive_bytes(location: str, asset_ids: Sequence[str]) -> int | None:
    """Estimate the total size of archives of the cached manifest `location`, from an evenly spaced sample.

    Returns:
        The bytes, exact for up to `SIZE_SAMPLE_COUNT` ids, or None if the server gives the size of none.
    """
    manifest = read_manifest(location)
    sample_count = min(len(asset_ids), SIZE_SAMPLE_COUNT)
    sampled_ids = [asset_ids[index * len(asset_ids) // sample_count] for index in range(sample_count)]
    urls = [_get_archive_url(location, manifest, asset_id) for asset_id in sampled_ids]
    with ThreadPoolExecutor(SIZE_SAMPLE_COUNT) as pool:
        sizes = [size for size in pool.map(get_remote_size, urls) if size is not None]
    return round(fmean(sizes) * len(asset_ids)) if sizes else None


def _get_http_url(location: str) -> str:
    """A bucket is read anonymously over HTTPS. Google's client would look for credentials at a metadata address."""
    scheme, _, path = location.partition("://")
    match scheme.lower():
        case "gs":
            base_url = os.environ.get(MIRROR_VARIABLE) or BUCKET_BASE_URL
            return f"{base_url.rstrip('/')}/{quote(path)}"
        case "http" | "https":
            return location
    raise MvkubricError(f"{redact_url(location)} is not a gs://, https:// or http:// address")


def _get_archive_url(location: str, manifest: AssetManifest, asset_id: str) -> str:
    manifest_url = _get_http_url(location)
    data_dir = manifest.data_dir or "."
    if data_dir.lower().startswith("gs://"):
        reference = _get_http_url(data_dir)
    else:
        reference = data_dir if "://" in data_dir else quote(data_dir)
    directory_url = urljoin(manifest_url, reference.rstrip("/") + "/")
    # A mirror's copy of a manifest still names the bucket, so `data_dir` applies only on the manifest's own host.
    is_same_host = urlsplit(directory_url)[:2] == urlsplit(manifest_url)[:2]
    if not is_same_host or data_dir.startswith("/"):
        directory_url = urljoin(manifest_url, ".")
    return directory_url + quote(manifest.assets[asset_id].get_archive_name(location, asset_id))


@contextmanager
def _add_bucket_advice(location: str) -> Iterator[None]:
    try:
        yield
    except DownloadError as error:
        if location.lower().startswith(("gs://", BUCKET_BASE_URL)):
            raise DownloadError(f"{error}. {BUCKET_ADVICE}") from None
        raise

"""Downloading manifests and archives, from a server on loopback."""

import gzip
import hashlib
import json
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import numpy as np
import pytest
import yaml

import mvkubric
from mvkubric import MvkubricError
from support.assets import write_archive, write_sources
from support.cli import MVKUBRIC, get_cli_error, run_generate
from support.file_server import FileServer, serve_directory
from support.files import hash_files
from support.processes import wait_until

BRICK = "brick.tar.gz"
BALL = "ball.tar.gz"
MANIFEST = "objects.json"


@dataclass(frozen=True)
class Bucket:
    """An asset source on a mirror."""

    server: FileServer
    prefix: str

    @property
    def directory(self):
        return self.server.directory / self.prefix

    @property
    def manifest_url(self):
        return f"gs://{self.prefix}{MANIFEST}"

    def inject_faults(self, name, *faults):
        self.server.faults[self.prefix + name] = list(faults)

    def list_offsets(self, name):
        return [offset for path, offset in self.server.request_log if path == self.prefix + name and offset is not None]

    def read_manifest(self):
        return json.loads((self.directory / MANIFEST).read_text())

    def update_manifest(self, **fields):
        (self.directory / MANIFEST).write_text(json.dumps(self.read_manifest() | fields))

    def update_brick_entry(self, **fields):
        assets = self.read_manifest()["assets"]
        assets["brick"] |= fields
        self.update_manifest(assets=assets)

    def store_with_gzip_encoding(self, name, compress):
        if compress:
            (self.directory / name).write_bytes(gzip.compress((self.directory / name).read_bytes()))
        self.server.gzip_encoded_names.add(self.prefix + name)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MVKUBRIC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def bucket(tmp_path, monkeypatch, unreachable_url):
    """A mirror of a bucket that no other test has used, whose manifest names another host as its `data_dir`."""
    with serve_directory(tmp_path / "served") as server:
        monkeypatch.setenv("MVKUBRIC_MIRROR", server.url)
        bucket = Bucket(server, f"{uuid4().hex}/my assets/")
        write_sources(bucket.directory)
        bucket.update_manifest(data_dir=f"{unreachable_url}/elsewhere")
        yield bucket


def find_download_directory(cache_directory) -> Path:
    (manifest_path,) = cache_directory.rglob("manifest.json")
    return manifest_path.parent


def assert_archives_downloaded(bucket, cache_directory):
    download_directory = find_download_directory(cache_directory)
    for name in (BRICK, BALL):
        assert (download_directory / name).read_bytes() == (bucket.directory / name).read_bytes()
    subprocess.run("sha256sum --quiet -c *.sha256", shell=True, cwd=download_directory, check=True)
    assert not list(download_directory.glob(".*.part"))


def write_incompressible_archive(path, seed):
    write_archive(path, {"noise": np.random.default_rng(seed).bytes(320_000)})


def write_oversized_archive(path):
    member = tarfile.TarInfo("zeros")
    member.size = 5 * 10**9
    path.write_bytes(gzip.compress(member.tobuf() + bytes(10**6)))


def test_fetch_retries_and_resumes_without_repeating_bytes(bucket, cache_directory):
    bucket.inject_faults(MANIFEST, 503, "truncate")
    bucket.inject_faults(BRICK, 429, *["truncate"] * 8, 503)
    bucket.inject_faults(BALL, "truncate", "ignore range")
    assert mvkubric.fetch_assets(bucket.manifest_url).downloaded == 2
    assert_archives_downloaded(bucket, cache_directory)
    bytes_per_response = (bucket.directory / BRICK).stat().st_size // 10
    assert bucket.list_offsets(BRICK) == [bytes_per_response * index for index in range(9)]


def test_fetch_downloads_only_missing_or_corrupt_archives(bucket, cache_directory):
    mvkubric.fetch_assets(bucket.manifest_url)
    bucket.server.request_log.clear()
    assert mvkubric.fetch_assets(bucket.manifest_url).downloaded == 0
    assert not bucket.server.request_log
    (find_download_directory(cache_directory) / BALL).write_bytes(b"corrupt")
    assert mvkubric.fetch_assets(bucket.manifest_url).downloaded == 1
    assert_archives_downloaded(bucket, cache_directory)


@pytest.mark.parametrize("has_changed", [False, True])
def test_killed_fetch_resumes_unless_archive_has_changed(bucket, cache_directory, has_changed):
    write_incompressible_archive(bucket.directory / BRICK, seed=0)
    bucket.inject_faults(BRICK, "hang")
    with subprocess.Popen([MVKUBRIC, "assets", "fetch", bucket.manifest_url], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: any(path.stat().st_size for path in cache_directory.rglob(f".{BRICK}.part")))
        finally:
            process.kill()
    assert not list(cache_directory.rglob(BRICK))
    if has_changed:
        write_incompressible_archive(bucket.directory / BRICK, seed=1)
    mvkubric.fetch_assets(bucket.manifest_url)
    assert_archives_downloaded(bucket, cache_directory)
    assert (bucket.list_offsets(BRICK)[-1] == 0) == has_changed


@pytest.mark.parametrize("faults", [[], ["truncate"], ["ignore accept-encoding"]], ids=str)
def test_fetch_decodes_manifest_stored_with_gzip_encoding(bucket, cache_directory, faults):
    expected_content = (bucket.directory / MANIFEST).read_bytes()
    bucket.store_with_gzip_encoding(MANIFEST, compress=True)
    bucket.inject_faults(MANIFEST, *faults)
    assert mvkubric.fetch_assets(bucket.manifest_url).downloaded == 2
    assert (find_download_directory(cache_directory) / "manifest.json").read_bytes() == expected_content


@pytest.mark.parametrize(
    ("is_compressed_twice", "faults"),
    [(False, []), (False, ["truncate"]), (True, []), (True, ["truncate"]), (True, ["ignore accept-encoding"])],
    ids=str,
)
def test_fetch_restores_archive_stored_with_gzip_encoding(bucket, cache_directory, is_compressed_twice, faults):
    expected_content = (bucket.directory / BRICK).read_bytes()
    bucket.update_brick_entry(sha256=hashlib.sha256(expected_content).hexdigest())
    bucket.store_with_gzip_encoding(BRICK, compress=is_compressed_twice)
    bucket.inject_faults(BRICK, *faults)
    mvkubric.fetch_assets(bucket.manifest_url)
    assert (find_download_directory(cache_directory) / BRICK).read_bytes() == expected_content
    assert (bucket.list_offsets(BRICK)[-1] > 0) == ("truncate" in faults)


def test_fetch_recompresses_archive_that_server_always_decompresses(bucket, cache_directory):
    bucket.store_with_gzip_encoding(BRICK, compress=False)
    bucket.inject_faults(BRICK, "ignore accept-encoding")
    mvkubric.fetch_assets(bucket.manifest_url)
    downloaded_content = (find_download_directory(cache_directory) / BRICK).read_bytes()
    assert gzip.decompress(downloaded_content) == gzip.decompress((bucket.directory / BRICK).read_bytes())


@pytest.mark.parametrize(
    ("damage", "expected_message"),
    [
        (lambda bucket: bucket.inject_faults(BRICK, 403), "403 Forbidden.*Scanned Objects.*assets import"),
        (lambda bucket: bucket.inject_faults(BRICK, "corrupt"), "checksum that the server sent"),
        (lambda bucket: bucket.update_brick_entry(sha256="0" * 64), "checksum in the manifest"),
        (lambda bucket: write_archive(bucket.directory / BRICK, {"../../escaped": "x"}), "outside its directory"),
        (lambda bucket: bucket.update_brick_entry(path="../escaped"), "outside its source's"),
        (lambda bucket: write_oversized_archive(bucket.directory / BRICK), "unpacks to over 4,000,000,000 bytes"),
        (lambda bucket: (bucket.directory / BRICK).write_text("<html>Log in</html>"), "Not a gzipped file"),
    ],
)
def test_fetch_rejects_invalid_archive_and_keeps_cache_valid(bucket, cache_directory, damage, expected_message):
    original_contents = {path: path.read_bytes() for path in bucket.directory.iterdir()}
    damage(bucket)
    with pytest.raises(MvkubricError, match=f"brick.*{expected_message}"):
        mvkubric.fetch_assets(bucket.manifest_url)
    assert not list(cache_directory.rglob("brick*"))
    assert not list(cache_directory.parent.rglob("escaped"))

    for path, content in original_contents.items():
        path.write_bytes(content)
    for path in list(cache_directory.rglob("manifest.json*")):
        path.unlink()
    mvkubric.fetch_assets(bucket.manifest_url)
    assert_archives_downloaded(bucket, cache_directory)


def test_fetch_rejects_archive_that_differs_from_recorded_checksum(bucket, cache_directory):
    mvkubric.fetch_assets(bucket.manifest_url)
    (find_download_directory(cache_directory) / BRICK).unlink()
    write_archive(bucket.directory / BRICK, {"other": "x"})
    assert f"{BRICK}.sha256" in get_cli_error("assets", "fetch", bucket.manifest_url)


def test_password_appears_in_neither_recipes_nor_messages(bucket, monkeypatch):
    url_with_password = bucket.server.url.replace("//", "//me:secret@")
    assert "~/.netrc" in get_cli_error("assets", "fetch", f"{url_with_password}/none.json")
    monkeypatch.setenv("MVKUBRIC_MIRROR", url_with_password)
    error_line = get_cli_error("assets", "fetch", "gs://none/none.json")
    assert "none.json answers 404" in error_line
    assert "secret" not in error_line


@pytest.mark.needs_generate_extra
def test_generate_fetches_no_archive_for_dataset_of_other_assets(recipe, bucket, dataset_copy):
    manifest_path = bucket.directory / MANIFEST
    manifest_path.write_text(manifest_path.read_text().replace("ball", "bell"))
    arguments = ("--scenes", "train=9", "--set", f"assets.objects={bucket.manifest_url}")
    error_line = get_cli_error("generate", recipe, "--out", dataset_copy, *arguments)
    assert "assets.objects" in error_line
    assert bucket.server.request_log == [(bucket.prefix + MANIFEST, 0)]


@pytest.mark.needs_generate_extra
def test_generate_fetches_only_used_archives_and_then_needs_no_server(recipe, bucket, tmp_path):
    brick_path = bucket.directory / BRICK
    entry = bucket.read_manifest()["assets"]["brick"] | {"sha256": hashlib.sha256(brick_path.read_bytes()).hexdigest()}
    assets = {f"brick {index}": entry for index in range(1000)}
    for asset_id in assets:
        (bucket.directory / f"{asset_id}.tar.gz").hardlink_to(brick_path)
    bucket.update_manifest(assets=assets)

    run_generate(recipe, tmp_path / "first", "--set", f"assets.objects={bucket.manifest_url}")
    metadata = yaml.safe_load((tmp_path / "first/train/1/trial/metadata.yaml").read_text())
    expected_names = [MANIFEST, *(f"{asset_id}.tar.gz" for asset_id in metadata["provenance"]["objects"])]
    assert sorted(path.removeprefix(bucket.prefix) for path, _ in bucket.server.request_log) == sorted(expected_names)

    bucket.server.request_log.clear()
    mvkubric.generate(recipe, tmp_path / "second", overrides={"assets.objects": bucket.manifest_url}, prepare_only=True)
    mvkubric.work(tmp_path / "second")
    assert not bucket.server.request_log
    assert hash_files(tmp_path / "second") == hash_files(tmp_path / "first")

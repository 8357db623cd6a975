"""The parts of downloading that `tests/scene_specs/test_fetching.py` does not reach through the public API."""

import gzip
import os
from threading import Event

import pytest

from mvkubric import MvkubricError
from mvkubric.common.archives import validate_archive, write_tar_gz
from mvkubric.common.downloads import download_file, get_remote_size
from mvkubric.common.files import compute_sha256
from support.file_server import serve_directory


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    with serve_directory(tmp_path / "served") as server:
        yield server


def test_remote_size_is_transferred_size_or_none(server, unreachable_url):
    content = gzip.compress(bytes(5000))
    (server.directory / "zeros").write_bytes(content)
    server.gzip_encoded_names.add("zeros")
    assert get_remote_size(f"{server.url}/zeros") == len(content)
    assert get_remote_size(f"{server.url}/missing") is None
    assert get_remote_size(f"{unreachable_url}/zeros") is None
    assert not server.request_log


def test_size_limit_applies_after_decoding(server, tmp_path):
    (server.directory / "zeros").write_bytes(gzip.compress(bytes(10**6)))
    server.gzip_encoded_names.add("zeros")
    with pytest.raises(MvkubricError, match="larger than 10,000 bytes"):
        download_file(f"{server.url}/zeros", tmp_path / "output/zeros", None, 10_000, str, Event())
    assert not any(path.stat().st_size for path in (tmp_path / "output").iterdir())


def test_our_archive_regains_its_checksum_after_server_decompresses_it(server, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/mesh.obj").write_text(os.urandom(200_000).hex())
    served_path = server.directory / "asset.tar.gz"
    write_tar_gz(served_path, [tmp_path / "source"], tmp_path / "source")
    server.gzip_encoded_names.add(served_path.name)
    server.faults[served_path.name] = ["ignore accept-encoding"] * 2
    url = f"{server.url}/{served_path.name}"
    target = tmp_path / "output/asset.tar.gz"
    with pytest.raises(MvkubricError, match="the server decompressed it"):
        download_file(url, target, "0" * 64, 10**6, validate_archive, Event())
    assert download_file(url, target, compute_sha256(served_path), 10**6, validate_archive, Event())
    assert target.read_bytes() == served_path.read_bytes()

"""Unpacking assets into the cache, and deriving what their archives lack."""

import json
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import trimesh

from mvkubric import MvkubricError, load_recipe
from mvkubric.scene_specs.assets.sources import BUILTIN_SHAPE_NAMES
from mvkubric.worker.assets.hdri import brighten_hdri, get_hdri_path, read_hdri
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.assets.shapes import SHAPE_FACTORIES
from support.assets import (
    edit_manifest,
    make_object_files,
    make_object_texture,
    write_archive,
    write_sources,
    write_tiny_recipe,
)

BRICK_SIDES = (1, 0.7, 0.5)
BRICK_FILES = make_object_files(trimesh.creation.box(BRICK_SIDES))


@pytest.fixture
def source_directory(tmp_path):
    write_sources(tmp_path / "assets")
    return tmp_path / "assets"


def load_brick(source_directory):
    library = AssetLibrary(load_recipe(write_tiny_recipe(source_directory)))
    return library.load_model(library.get_reference("objects", "brick"))


def test_model_has_the_mesh_and_texture_of_its_archive(source_directory):
    model = load_brick(source_directory)
    assert np.ptp(model.vertices, axis=0) == pytest.approx(BRICK_SIDES)
    assert model.is_closed
    assert model.materials[0].is_diffuse
    assert np.array_equal(model.load_texture(0, 1e-9), make_object_texture())


@pytest.mark.parametrize(("upper_radiance", "expected_radiance"), [(0.125, 0.9), (2, 2)])
def test_only_a_dim_hdri_is_scaled_to_the_minimum_luminance(tmp_path, upper_radiance, expected_radiance):
    radiance = np.zeros((16, 32, 3), np.float32)
    radiance[:8] = upper_radiance
    directory = tmp_path / f"half-{upper_radiance}"
    directory.mkdir()
    (directory / "environment.hdr").write_bytes(imagecodecs.rgbe_encode(radiance))
    assert read_hdri(brighten_hdri(directory, 0.45))[:8] == pytest.approx(expected_radiance, rel=0.01)


def test_bom_crlf_and_a_subdirectory_give_the_same_model(source_directory):
    expected = load_brick(source_directory)
    windows_files = {
        f"brick/{name}": content.replace("\n", "\r\n").encode("utf-8-sig") if isinstance(content, str) else content
        for name, content in BRICK_FILES.items()
    }
    write_archive(source_directory / "brick.tar.gz", windows_files)
    manifest_path = source_directory / "objects.json"
    manifest = json.loads(manifest_path.read_text()) | {"data_dir": "gs://bucket/assets"}
    manifest_path.write_text(json.dumps(manifest), encoding="utf-8-sig")
    model = load_brick(source_directory)
    assert model.directory != expected.directory
    assert np.array_equal(model.vertices, expected.vertices)
    assert np.array_equal(model.load_texture(0, 1), expected.load_texture(0, 1))


@pytest.mark.parametrize(
    ("mass", "expected_mass"),
    [*((mass, 0.35) for mass in (0, -0.2, None, "unknown", [1], float("nan"), float("inf"))), (3, 3), ("0.5", 0.5)],
)
def test_only_an_unusable_mass_is_replaced_by_the_volume(source_directory, mass, expected_mass):
    with edit_manifest(source_directory / "objects.json") as manifest:
        manifest["assets"]["brick"]["kwargs"]["mass"] = mass
    assert load_brick(source_directory).mass == pytest.approx(expected_mass)


def test_omitted_mass_is_kubrics_default(source_directory):
    with edit_manifest(source_directory / "objects.json") as manifest:
        del manifest["assets"]["brick"]["kwargs"]["mass"]
    assert load_brick(source_directory).mass == 1


def test_inverted_concave_mesh_gets_its_own_volume_as_mass(source_directory):
    ring = trimesh.creation.annulus(0.8, 1, 0.5, sections=128)
    ring.invert()
    write_archive(source_directory / "brick.tar.gz", make_object_files(ring))
    with edit_manifest(source_directory / "objects.json") as manifest:
        manifest["assets"]["brick"]["kwargs"]["mass"] = ring.volume
    assert load_brick(source_directory).mass == pytest.approx(np.pi * (1 - 0.8**2) * 0.5, rel=0.001)


@pytest.mark.parametrize(
    "changed_files", [{"object.urdf": None}, {"hull.obj": None}, {"object.urdf": "<robot><link/></robot>"}]
)
def test_missing_collision_shape_is_derived_from_the_mesh(source_directory, changed_files):
    files = {name: content for name, content in (BRICK_FILES | changed_files).items() if content is not None}
    write_archive(source_directory / "brick.tar.gz", files)
    collision_mesh = trimesh.load_mesh(load_brick(source_directory).collision_path)
    assert collision_mesh.extents == pytest.approx(BRICK_SIDES, abs=0.01)


@pytest.mark.parametrize(
    ("changed_files", "expected_message"),
    [
        ({"skin.png": b"not an image"}, "cannot identify"),
        ({"visual.obj": "v 0 0 0\n"}, "no faces"),
        ({"visual.mtl": "newmtl skin\nmap_Kd ../../../objects.json\n"}, "does not hold"),
        ({"object.urdf": "<robot"}, "cannot be read"),
        ({"../escaped": "x"}, "outside"),
    ],
)
def test_invalid_archive_is_refused_and_leaves_no_cache_entry(source_directory, cache, changed_files, expected_message):
    write_archive(source_directory / "brick.tar.gz", BRICK_FILES | changed_files)
    with pytest.raises(MvkubricError, match=f"'brick'.*{expected_message}"):
        load_brick(source_directory)
    assert not list(cache.rglob("escaped"))
    assert not list(cache.glob("*/.*.draft"))


@pytest.mark.parametrize("missing_byte_count", [4, 300])
def test_truncated_archive_is_refused(source_directory, missing_byte_count):
    archive = source_directory / "brick.tar.gz"
    archive.write_bytes(archive.read_bytes()[:-missing_byte_count])
    with pytest.raises(MvkubricError, match="'brick' cannot be read"):
        load_brick(source_directory)


def test_missing_archive_is_an_error_even_if_it_was_unpacked_before(source_directory):
    load_brick(source_directory)
    (source_directory / "brick.tar.gz").unlink()
    with pytest.raises(MvkubricError, match="'brick' is missing"):
        load_brick(source_directory)


SHARED_ENTRY_SCRIPT = """
import time
from mvkubric.common.cache import ensure_cache_entry

def fill_entry_slowly(directory):
    (directory / "first").write_text(str(time.time_ns()))
    time.sleep(1)
    (directory / "second").write_text("done")

directory = ensure_cache_entry("shared", fill_entry_slowly)
print((directory / "first").read_text(), (directory / "second").read_text())
"""


def test_concurrent_workers_fill_a_cache_entry_once_and_read_it_complete():
    command = [sys.executable, "-c", SHARED_ENTRY_SCRIPT]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    (output,) = {worker.communicate()[0] for worker in workers}
    assert output.endswith(" done\n")


def test_builtin_objects_include_concave_and_thin_shapes():
    assert tuple(SHAPE_FACTORIES) == BUILTIN_SHAPE_NAMES
    library = AssetLibrary(load_recipe("demo"))
    refs = [library.get_reference("objects", asset_id) for asset_id in library.sources["objects"].ids]
    meshes = [trimesh.Trimesh(model.vertices, model.faces) for model in map(library.load_model, refs)]
    assert len(meshes) == 40
    assert sum(mesh.volume < 0.6 * mesh.convex_hull.volume for mesh in meshes) >= 10, "too few concave objects"
    assert sum(mesh.volume / mesh.area < 0.02 * max(mesh.extents) for mesh in meshes) >= 6, "too few thin objects"


def test_builtin_hdris_are_distinct():
    library = AssetLibrary(load_recipe("demo"))
    refs = [library.get_reference("hdris", asset_id) for asset_id in library.sources["hdris"].ids]
    assert len({read_hdri(get_hdri_path(library.unpack_asset("hdris", ref))).mean() for ref in refs}) == 8

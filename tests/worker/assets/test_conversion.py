"""What `assets import` makes of each file format."""

import io
import json
import shutil
import subprocess
import unicodedata
import zipfile
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
import OpenEXR
import pytest
import trimesh
from PIL import Image
from trimesh.visual.material import PBRMaterial

import mvkubric
from mvkubric.scene_specs.sampling import make_keyed_rng
from mvkubric.worker.assets.colours import sample_nearest_texels
from mvkubric.worker.assets.library import AssetLibrary
from mvkubric.worker.blender.environment import ensure_blender_environment
from mvkubric.worker.builders.physics import simulate_objects
from support.assets import make_sky, write_files
from support.card import assert_trial_matches_card
from support.cli import run_cli, run_generate
from support.files import hash_files

RED = (200, 30, 30)
BLUE = (30, 30, 200)
Z_UP_TO_Y_UP = trimesh.transformations.rotation_matrix(-np.pi / 2, (1, 0, 0))

# A column three times as high as wide, far from the origin. In every file its top is red and its bottom is blue.
COLUMN = trimesh.creation.box((1, 1, 3)).subdivide().apply_translation((20, -7, 1.5))
COLUMN_UV = np.c_[np.full(len(COLUMN.vertices), 0.5), 0.1 + 0.8 * COLUMN.vertices[:, 2] / 3]
COLUMN_FILES = [
    *(f"{name}/model.obj" for name in ("plain", "millimetres", "holes", "bom")),
    *("windows/Café column.OBJ", "Scan.zip", "materials.obj", "vertices.ply", "vertices.obj", "faces.ply"),
    *("linear.glb", "metal.GLB", "rough/scene.gltf"),
]
OTHER_FILES = ["dome.stl", "sheet.obj", "skies/Noon.HDR", "skies/dusk.exr"]


def make_column_png():
    png = io.BytesIO()
    Image.fromarray(np.array([RED, BLUE], np.uint8)[:, None].repeat(8, 0).repeat(8, 1)).save(png, "png")
    return png.getvalue()


def format_vertices(vertices):
    return "".join(f"v {x} {y} {z}\n" for x, y, z in vertices)


def format_column_obj(library="column.mtl", scale=1, missing_face_count=0):
    uv_lines = "".join(f"vt {u} {v}\n" for u, v in COLUMN_UV)
    face_lines = "".join(f"f {a}/{a} {b}/{b} {c}/{c}\n" for a, b, c in COLUMN.faces[missing_face_count:] + 1)
    return f"mtllib {library}\n{format_vertices(COLUMN.vertices * scale)}{uv_lines}usemtl my material\n{face_lines}"


def write_textured_objs(directory):
    mtl = "newmtl my material\nmap_Kd texture.png\n"
    material_files = {"column.mtl": mtl, "texture.png": make_column_png()}
    write_files(directory / "plain", material_files | {"model.obj": format_column_obj()})
    write_files(directory / "millimetres", material_files | {"model.obj": format_column_obj(scale=1000)})
    write_files(directory / "holes", material_files | {"model.obj": format_column_obj(missing_face_count=5)})
    write_files(directory / "bom", material_files | {"model.obj": format_column_obj()}, "utf-8-sig", "\r\n")
    windows_files = {
        "Café column.OBJ": format_column_obj("café column.mtl"),
        "Café Column.MTL": "newmtl my material\nmap_Kd -s 1 1 1 -bm 0.5 C:\\Users\\me\\Pâte 2.png\n",
        unicodedata.normalize("NFD", "textures/PÂTE 2.PNG"): make_column_png(),
    }
    write_files(directory / "windows", windows_files, "cp1252", "\r\n")
    with zipfile.ZipFile(directory / "Scan.zip", "w") as archive:
        archive.writestr("meshes/model.obj", format_column_obj())
        archive.writestr("meshes/column.mtl", mtl)
        archive.writestr("materials/textures/texture.png", make_column_png())
        archive.writestr("__MACOSX/meshes/._model.obj", "metadata")


def write_coloured_meshes(directory):
    is_upper_face = COLUMN.triangles_center[:, 2] > 1.5
    face_lines = "".join(
        f"usemtl {'upper' if is_upper else 'lower'}\nf {a} {b} {c}\n"
        for is_upper, (a, b, c) in zip(is_upper_face, COLUMN.faces + 1, strict=True)
    )
    obj = f"mtllib materials.mtl\n{format_vertices(COLUMN.vertices)}{face_lines}"
    mtl = "newmtl upper\nKd 0.578 0.013 0.013\nnewmtl lower\nKd 0.013 0.013 0.578\nKs 0.5 0.5 0.5\nNs 400\n"
    write_files(directory, {"materials.obj": obj, "materials.mtl": mtl})

    face_colours = np.where(is_upper_face[:, None], RED, BLUE)
    trimesh.Trimesh(COLUMN.vertices, COLUMN.faces, face_colors=face_colours).export(directory / "faces.ply")
    is_upper_vertex = COLUMN.vertices[:, 2:] > 1
    for name in ("vertices.ply", "vertices.obj"):
        vertex_colours = np.where(is_upper_vertex, RED, BLUE)
        trimesh.Trimesh(COLUMN.vertices, COLUMN.faces, vertex_colors=vertex_colours).export(directory / name)
    linear_colours = np.where(is_upper_vertex, (147, 3, 3), (3, 3, 147))
    linear_mesh = trimesh.Trimesh(COLUMN.vertices, COLUMN.faces, vertex_colors=linear_colours)
    linear_mesh.apply_transform(Z_UP_TO_Y_UP).export(directory / "linear.glb")


def write_textured_gltfs(directory):
    for name, metallic, roughness in (("metal.GLB", 1, 0.25), ("rough/scene.gltf", 0, 1)):
        texture = Image.open(io.BytesIO(make_column_png()))
        material = PBRMaterial(baseColorTexture=texture, metallicFactor=metallic, roughnessFactor=roughness)
        mesh = trimesh.Trimesh(COLUMN.vertices, COLUMN.faces, visual=trimesh.visual.TextureVisuals(COLUMN_UV, material))
        scene = trimesh.Scene()
        scene.add_geometry(mesh, transform=Z_UP_TO_Y_UP)
        (directory / name).parent.mkdir(exist_ok=True)
        scene.export(directory / name)


def write_other_files(directory):
    trimesh.creation.annulus(0.8, 1, 0.8).export(directory / "dome.stl")
    write_files(directory, {"sheet.obj": "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nv 90 90 90\nf 1 2 3 4\n"})
    write_files(directory, {"skies/Noon.HDR": bytes(imagecodecs.rgbe_encode(make_sky(1500)))})
    OpenEXR.File({"type": OpenEXR.scanlineimage}, {"RGB": make_sky()}).write(str(directory / "skies/dusk.exr"))


INVALID_FILES = {  # The content, and the expected reason.
    "empty.obj": (b"", "no faces"),
    "truncated.glb": (b"glTF\x02\0\0\0", ""),
    "incomplete/model.obj": (format_column_obj(), "column.mtl, which it does not hold"),
    "cloud.ply": (trimesh.PointCloud(np.eye(3)).export(file_type="ply"), "no faces"),
    "square.hdr": (bytes(imagecodecs.rgbe_encode(make_sky()[:, :64].copy())), "twice as wide"),
    "text.zip": ("text", "not a zip"),
}


@dataclass(frozen=True)
class ImportedSource:
    input_directory: Path
    manifest_path: Path
    stderr: str

    def get_ids_by_file(self):
        entries = json.loads(self.manifest_path.read_text())["assets"]
        return {entry["metadata"]["original_file"]: asset_id for asset_id, entry in entries.items()}

    def open_library(self, hold_out=0):
        assets = {"objects": self.manifest_path, "hdris": self.manifest_path, "hold_out": hold_out}
        return AssetLibrary(mvkubric.load_recipe("demo", {"assets": assets}))

    def load_model(self, file):
        library = self.open_library()
        return library.load_model(library.get_reference("objects", self.get_ids_by_file()[file]))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    input_directory = tmp_path_factory.mktemp("my meshes")
    output_directory = tmp_path_factory.mktemp("source é")
    for write_inputs in (write_textured_objs, write_coloured_meshes, write_textured_gltfs, write_other_files):
        write_inputs(input_directory)
    write_files(input_directory, {name: content for name, (content, _) in INVALID_FILES.items()})
    result = run_cli("assets", "import", input_directory, "--out", output_directory, "--license", "CC0 1.0")
    assert result.returncode == 0, result.stderr
    return ImportedSource(input_directory, output_directory / "manifest.json", result.stderr)


@pytest.mark.parametrize("file", COLUMN_FILES)
def test_import_preserves_shape_and_colours(source, file):
    model = source.load_model(file)
    assert np.ptp(model.vertices, axis=0) == pytest.approx(np.array([1, 1, 3]) * 0.2 / 3)
    assert abs(model.vertices.min(axis=0) + model.vertices.max(axis=0)).max() < 0.02
    assert not model.lacks_colour
    heights = model.vertices[model.faces, 2]
    for face_mask, expected_colour in ((heights.min(axis=1) > 0.09, RED), (heights.max(axis=1) < -0.09, BLUE)):
        face_index = np.flatnonzero(face_mask)[0]
        texture = model.load_texture(model.face_materials[face_index], 1e-9)
        colours = sample_nearest_texels(texture, model.uv[model.faces[face_index]])
        assert abs(colours.astype(int) - expected_colour).max() <= 3


def test_import_preserves_material_parameters(source):
    (metal,) = source.load_model("metal.GLB").materials
    assert (metal.metallic, metal.roughness) == (1, 0.25)
    assert source.load_model("rough/scene.gltf").materials[0].is_diffuse
    assert sorted(material.specular for material in source.load_model("materials.obj").materials) == [0, 0.5]
    assert source.load_model("dome.stl").lacks_colour


def test_collision_shape_of_a_ring_keeps_its_hole(source):
    collision_path = source.load_model("dome.stl").collision_path
    hulls = trimesh.load(collision_path, split_objects=True, group_material=False).geometry.values()
    assert len(hulls) > 4
    assert min(np.hypot(*hull.triangles_center[:, :2].T).min() for hull in hulls) > 0.06


@pytest.mark.parametrize("file", ["millimetres/model.obj", "holes/model.obj", "dome.stl", "sheet.obj"])
def test_imported_mesh_rests_on_the_floor(source, file):
    model = source.load_model(file)
    recipe = mvkubric.load_recipe("demo", {"frames": 2, "objects.size": 2})
    (motion,) = simulate_objects(recipe, [model], [], make_keyed_rng(0))
    heights = motion.scale * model.vertices @ motion.poses[0, 2, :3] + motion.poses[0, 2, 3]
    assert abs(heights.min()) < 0.02 * 2


def test_invalid_files_are_reported_and_valid_files_are_listed(source):
    skipped_lines = [line for line in source.stderr.splitlines() if line.startswith("skipped")]
    assert len(skipped_lines) == len(INVALID_FILES)
    for name, (_, reason) in INVALID_FILES.items():
        assert any(f"{name}: " in line and reason in line for line in skipped_lines), name
    ids_by_file = source.get_ids_by_file()
    assert sorted(ids_by_file) == sorted(COLUMN_FILES + OTHER_FILES)
    assert ids_by_file["windows/Café column.OBJ"] == "windows_Cafe_column"
    assert ids_by_file["plain/model.obj"] == "plain"


def test_contact_sheet_shows_the_colours(source):
    pixels = np.array(Image.open(source.manifest_path.with_name("contact-sheet-1.jpg")), int)
    red_minus_blue = pixels[..., 0] - pixels[..., 2]
    assert (red_minus_blue > 60).mean() > 0.02
    assert (red_minus_blue < -60).mean() > 0.01


def test_archive_is_reproducible(source, tmp_path):
    shutil.copytree(source.input_directory / "plain", tmp_path / "meshes/plain")
    mvkubric.import_assets(tmp_path / "meshes", tmp_path / "out")
    assert hash_files(tmp_path / "out", "*.tar.gz") == hash_files(source.manifest_path.parent, "plain.tar.gz")


def test_imported_assets_generate_valid_scenes(source, recipe, tmp_path):
    settings = [
        f"assets.objects={source.manifest_path}",
        f"assets.hdris={source.manifest_path}",
        "assets.hold_out=0.5",
        "objects.thrown={count: 8, spread: 4}",
        "render.flatten=true",
    ]
    output_directory = tmp_path / "out"
    run_generate(recipe, output_directory, "--scenes", "test=1,train=2", *(f"--set={value}" for value in settings))
    first, second = (trial.metadata.provenance for trial in mvkubric.open(output_directory))
    assert {first["hdri"], *first["objects"]}.isdisjoint({second["hdri"], *second["objects"]})
    assert first["engine"] == "matte"
    assert "CC0 1.0" in (output_directory / "LICENSE").read_text()
    for scene in ("test/1", "train/2"):
        assert_trial_matches_card(output_directory / scene / "trial")


KUBRIC_SCRIPT = """
import os, sys, kubric as kb
from kubric.simulator import PyBullet
manifest_path, scratch_directory = sys.argv[1:]
source = kb.AssetSource.from_manifest(manifest_path, scratch_directory)
assert os.path.isfile(source.create("skies_Noon").filename)
assert len(source.db) == len(source.all_asset_ids)
scene = kb.Scene(frame_start=0, frame_end=72)
simulator = PyBullet(scene, scratch_directory)
scene += kb.Cube(scale=(9, 9, 1), position=(0, 0, -1), static=True)
column = source.create("millimetres", scale=15, position=(0, 0, 1.6))
assert os.path.isfile(column.render_filename)
scene += column
simulator.run()
print(column.position[2], *sorted(source.get_test_split(0.5)[1]), flush=True)
os._exit(0)
"""


@pytest.mark.slow
def test_kubric_simulates_an_imported_source_and_holds_out_the_same_ids(source, tmp_path):
    command = [ensure_blender_environment("kubric"), "-c", KUBRIC_SCRIPT, source.manifest_path, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    height, *expected_ids = result.stdout.splitlines()[-1].split()
    assert float(height) == pytest.approx(1.5, abs=0.05)
    pools = [catalogue.get_pool("test") for catalogue in source.open_library(hold_out=0.5).sources.values()]
    assert sorted(asset_id for pool in pools for _, asset_ids in pool.groups for asset_id in asset_ids) == expected_ids

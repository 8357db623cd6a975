"""Small asset sources in Kubric's format, and a recipe that uses them."""

import io
import json
import tarfile
from contextlib import contextmanager

import imagecodecs
import numpy as np
import trimesh
from PIL import Image

URDF = (
    '<robot name="x"><link name="x">'
    '<collision><geometry><mesh filename="hull.obj"/></geometry></collision>'
    "</link></robot>"
)

TINY_RECIPE = """\
splits: {train: 1}
frames: 4
resolution: [48, 48]
cameras: {count: 2, distance: [7, 9]}
assets: {objects: objects.json, hdris: hdris.json}
objects:
  size: [1.5, 2.5]
  resting: {count: 1, spread: 3, height: [0, 3], settle_seconds: 2}
  thrown: {count: 2, spread: 3, height: [1, 4], speed: 2}
points: {count: 1500, floor_radius: 4}
render: {quality: draft}
"""


def write_archive(path, files):
    """Write a .tar.gz of `files`, which maps member names to text or bytes."""
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            content_bytes = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(content_bytes)
            archive.addfile(member, io.BytesIO(content_bytes))


def make_object_texture():
    """Return the (8, 8, 3) texture of every object of `make_object_files`."""
    return np.random.default_rng(0).integers(30, 230, (8, 8, 3), np.uint8)


def make_object_files(mesh, specular=0):
    """Return the archive members, by name, of an object with the trimesh `mesh` and the MTL `Ks` value `specular`."""
    vertex_lines = "".join(f"v {x} {y} {z}\n" for x, y, z in mesh.vertices)
    uv_lines = "".join(f"vt {x + z} {y - z}\n" for x, y, z in mesh.vertices)
    face_lines = "".join(f"f {a}/{a} {b}/{b} {c}/{c}\n" for a, b, c in mesh.faces + 1)
    png = io.BytesIO()
    Image.fromarray(make_object_texture()).save(png, "png")
    return {
        "visual.obj": f"mtllib visual.mtl\n{vertex_lines}{uv_lines}usemtl skin\n{face_lines}",
        "visual.mtl": f"newmtl skin\nKs {specular} {specular} {specular}\nmap_Kd skin.png\n",
        "skin.png": png.getvalue(),
        "hull.obj": f"o hull\n{vertex_lines}{face_lines}",
        "object.urdf": URDF,
    }


def make_sky(sun=0.0):
    """Return a (64, 128, 3) HDRI in which one pixel is brighter by `sun`.

    Its gradient differs in every direction, so that a rotated or mirrored mapping is detected.
    """
    v, u = np.mgrid[0:1:64j, 0:1:128j]
    radiance = np.stack([0.5 + 0.3 * np.sin(6.283 * u), 0.8 - 0.5 * v, 0.5 + 0.3 * np.cos(6.283 * u)], axis=-1)
    radiance[18, 40] += sun
    return radiance.astype(np.float32)


def write_sources(directory, specular=0):
    """Create `directory` with `objects.json` (`brick` and `ball`), `hdris.json` (`noon`) and their archives."""
    directory.mkdir(parents=True)
    meshes = {"brick": trimesh.creation.box((1, 0.7, 0.5)), "ball": trimesh.creation.icosphere(1)}
    for asset_id, mesh in meshes.items():
        write_archive(directory / f"{asset_id}.tar.gz", make_object_files(mesh, specular))
    kwargs = {"render_filename": "{asset_dir}/visual.obj", "simulation_filename": "{asset_dir}/object.urdf", "mass": 1}
    entry = {"asset_type": "FileBasedObject", "license": "CC BY 4.0", "kwargs": kwargs}
    objects = dict.fromkeys(meshes, entry)
    (directory / "objects.json").write_text(json.dumps({"name": "Solids <b>", "assets": objects}))

    write_archive(directory / "noon.tar.gz", {"sky.hdr": bytes(imagecodecs.rgbe_encode(make_sky(1500)))})
    hdris = {"noon": {"asset_type": "Texture", "license": "CC0 1.0", "kwargs": {"filename": "sky.hdr"}}}
    (directory / "hdris.json").write_text(json.dumps({"name": "Skies", "assets": hdris}))


def write_tiny_recipe(directory):
    """Write `tiny.yaml` for the sources that `write_sources` wrote into `directory`, and return its path."""
    path = directory / "tiny.yaml"
    path.write_text(TINY_RECIPE)
    return path


@contextmanager
def edit_manifest(path):
    """Yield the JSON of the asset manifest at `path`, and save it after the block."""
    manifest = json.loads(path.read_bytes())
    yield manifest
    path.write_text(json.dumps(manifest))


def add_brick_copies(manifest_path, asset_ids):
    """Add entries that share the archive of `brick` to an `objects.json` of `write_sources`."""
    with edit_manifest(manifest_path) as manifest:
        for asset_id in asset_ids:
            manifest["assets"][asset_id] = manifest["assets"]["brick"] | {"path": "brick.tar.gz"}


def write_files(directory, files, encoding="utf-8", newline="\n"):
    """Write `files`, which maps relative paths to bytes, or to text that gets `encoding` and `newline`."""
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.replace("\n", newline).encode(encoding) if isinstance(content, str) else content)

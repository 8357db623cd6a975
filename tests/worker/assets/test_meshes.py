"""Reading mesh files."""

import numpy as np
import pytest
import trimesh
from PIL import Image

from mvkubric.worker.assets.meshes import read_mesh
from support.assets import write_files

TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"


def compute_area(part):
    return trimesh.Trimesh(part.vertices, part.faces).area


def test_obj_supports_negative_indices_comments_indentation_and_two_libraries(tmp_path):
    indented_triangle = "\tv 0 0 1\n  v 2 0 1\nv 0 2 1\n"
    obj = f"mtllib a.mtl b #2.mtl\n{TRIANGLE}usemtl a\nf -3 -2 -1 # low\n{indented_triangle}usemtl b\nf -3 -2 -1\n"
    libraries = {"a.mtl": "newmtl a\n Kd 1 0 0 # red\n", "b #2.mtl": "newmtl b\nmap_Kd grey.png\n"}
    write_files(tmp_path, {"x.obj": obj, **libraries})
    Image.fromarray(np.full((4, 4), 2**15, np.uint16)).save(tmp_path / "grey.png")
    colours_by_area = {
        compute_area(part): part.texture[0, 0].tolist() for part in read_mesh(tmp_path / "x.obj", tmp_path)
    }
    assert colours_by_area == {0.5: [255, 0, 0], 2: [128, 128, 128]}


@pytest.mark.parametrize("seed", range(8))
def test_concave_polygons_keep_their_area_and_normal_in_any_orientation(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rotation = trimesh.transformations.random_rotation_matrix(rng.random(3))[:3, :3]
    letter_u = [(0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)]  # Area 7.
    dart = [(0, 0), (2, 1), (4, 0), (2, 3)]  # Area 4.
    square = [(0, 0), (1, 0), (1, 1), (0, 1)]  # Area 1.
    obj = ""
    for polygon in (letter_u, dart, square):
        corners = np.roll(polygon, seed, axis=0) @ rotation[:2] + rng.random(3)
        obj += "".join(f"v {x} {y} {z}\n" for x, y, z in corners)
        obj += "f " + " ".join(map(str, range(-len(polygon), 0))) + "\n"
    (tmp_path / "shapes.obj").write_text(obj)
    (part,) = read_mesh(tmp_path / "shapes.obj", tmp_path)
    assert compute_area(part) == pytest.approx(12)
    assert trimesh.Trimesh(part.vertices, part.faces).face_normals @ rotation[2] == pytest.approx(1)


def test_backslash_continues_a_face_but_not_a_comment(tmp_path):
    lines = ["# from C:\\models\\", "v 0 0 0", "v 2 1 0", "v 4 0 0", "v 2 3 0", "f 1 2 \\", "3 4", ""]
    (tmp_path / "dart.obj").write_text("\n".join(lines))
    (part,) = read_mesh(tmp_path / "dart.obj", tmp_path)
    assert compute_area(part) == pytest.approx(4)


def test_references_resolve_through_a_symlinked_directory_but_not_to_its_siblings(tmp_path):
    files = {
        "scan/inside.obj": f"mtllib red.mtl\n{TRIANGLE}usemtl a\nf 1 2 3\n",
        "scan/outside.obj": f"mtllib ../other.mtl\n{TRIANGLE}usemtl a\nf 1 2 3\n",
        "scan/red.mtl": "newmtl a\nKd 1 0 0\n",
        "other.mtl": "newmtl a\nKd 0 1 0\n",
    }
    write_files(tmp_path / "disk", files)
    root = tmp_path / "root"
    root.mkdir()
    (root / "link").symlink_to(tmp_path / "disk/scan")
    (part,) = read_mesh(root / "link/inside.obj", root)
    assert part.texture.tolist() == [[[255, 0, 0]]]
    with pytest.raises(ValueError, match=r"other\.mtl, which it does not hold"):
        read_mesh(root / "link/outside.obj", root)

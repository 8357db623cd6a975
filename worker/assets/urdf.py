"""Reading the collision shape of a Kubric asset: a one-link URDF that refers to OBJ files."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import trimesh

from mvkubric.common.arrays import Floats
from mvkubric.worker.assets.obj_text import parse_numbers, read_statements
from mvkubric.worker.assets.references import ReferenceResolver


def read_collision_hulls(path: Path, resolver: ReferenceResolver) -> list[Floats]:
    """Return the (n, 3) points, in the link's frame, of each convex part of the URDF at `path`. There may be none."""
    hulls = []
    for collision in ElementTree.parse(path).iterfind("link/collision"):
        mesh = collision.find("geometry/mesh")
        if mesh is None:
            raise ValueError(f"{path.name} has a collision shape that is not a mesh")
        origin = collision.find("origin")
        pose = {} if origin is None else origin.attrib
        rotation = trimesh.transformations.euler_matrix(*parse_numbers(pose.get("rpy", "0 0 0")))[:3, :3]
        translation = parse_numbers(pose.get("xyz", "0 0 0"))
        scale = parse_numbers(mesh.get("scale", "1"))
        point_groups = _read_point_groups(resolver.resolve_reference(path.parent, mesh.attrib["filename"]))
        hulls += [(points * scale) @ rotation.T + translation for points in point_groups]
    return hulls


def _read_point_groups(obj_path: Path) -> list[Floats]:
    """Return the vertices that the faces of each `o` or `g` group use, for the groups that can enclose a volume."""
    coordinates: list[list[str]] = []
    index_groups: list[set[int]] = [set()]
    for keyword, *values in filter(None, map(str.split, read_statements(obj_path).splitlines())):
        if keyword == "v":
            coordinates.append(values[:3])
        elif keyword in ("o", "g"):
            index_groups.append(set())
        elif keyword == "f":
            numbers = (int(value.partition("/")[0]) for value in values)
            index_groups[-1].update(number - 1 if number > 0 else len(coordinates) + number for number in numbers)
    vertices = np.array(coordinates, dtype=float)
    return [vertices[sorted(indices)] for indices in index_groups if len(indices) >= 4]

"""Normalising the text of OBJ and MTL files to the subset that trimesh parses correctly."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from mvkubric.common.arrays import Floats
from mvkubric.worker.assets.polygons import triangulate_concave_polygons


def read_statements(path: Path) -> str:
    """Return the text of a UTF-8 or Windows-1252 file with LF line ends, and no tabs, indentation or comments."""
    content = path.read_bytes()
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")
    text = re.sub(r"\r\n?", "\n", text).replace("\t", " ")
    # After a statement, only a `#` between spaces starts a comment: file names may contain one.
    return re.sub(r"^ +|(?:^ *#| +# ).*", "", text, flags=re.MULTILINE)


def read_normalized_obj(path: Path) -> str:
    """Return `read_statements(path)` without continued lines, negative indices or concave faces."""
    text = read_statements(path).replace("\\\n", " ")
    return _triangulate_concave_faces(_make_indices_absolute(text))


def parse_numbers(text: str) -> Floats:
    """Return the whitespace-separated numbers in `text` as a 1-D array."""
    return np.array(text.split(), dtype=float)


def _make_indices_absolute(text: str) -> str:
    """A negative index counts back from its own line, but trimesh counts from the end of the file."""
    if not re.search(r"^f .*-", text, re.MULTILINE):
        return text
    element_counts = {"v": 0, "vt": 0, "vn": 0}  # In the order of a corner's indices.

    def convert_corner(corner: str) -> str:
        pairs = zip(corner.split("/"), element_counts.values(), strict=False)
        return "/".join(str(int(index) + count + 1) if "-" in index else index for index, count in pairs)

    lines = []
    for line in text.split("\n"):
        keyword, *corners = line.split() or [""]
        if keyword in element_counts:
            element_counts[keyword] += 1
        lines.append("f " + " ".join(map(convert_corner, corners)) if keyword == "f" else line)
    return "\n".join(lines)


def _triangulate_concave_faces(text: str) -> str:
    if not re.search(r"^f(?: +\S+){4}", text, re.MULTILINE):
        return text
    lines = text.split("\n")
    vertices = np.array([line.split()[1:4] for line in lines if line.startswith("v ")], float)
    line_indices_by_corner_count = defaultdict[int, list[int]](list)
    for line_index, line in enumerate(lines):
        corner_count = len(line.split()) - 1 if line.startswith("f ") else 0
        if corner_count > 3:
            line_indices_by_corner_count[corner_count].append(line_index)
    for line_indices in line_indices_by_corner_count.values():
        polygons = [lines[line_index].split()[1:] for line_index in line_indices]
        vertex_indices = [[int(corner.partition("/")[0]) - 1 for corner in polygon] for polygon in polygons]
        for polygon_index, triangles in triangulate_concave_polygons(vertices[vertex_indices]):
            corners = np.array(polygons[polygon_index])
            lines[line_indices[polygon_index]] = "\n".join(f"f {a} {b} {c}" for a, b, c in corners[triangles])
    return "\n".join(lines)

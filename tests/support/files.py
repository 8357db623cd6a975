"""Hashing output files."""

import hashlib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def hash_files(root, pattern="*/*/trial/**/*"):
    """Return the SHA-256, by relative path, of the files under `root` that match `pattern`, outside .mvkubric/."""
    paths = [path for path in root.glob(pattern) if path.is_file() and ".mvkubric" not in path.parts]
    assert paths, f"no file in {root} matches {pattern}"
    return {str(path.relative_to(root)): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


def hash_label_files(root):
    """Return `hash_files` for the depth maps and .npz files of the trials under `root`, which no engine affects."""
    return {name: digest for name, digest in hash_files(root).items() if "/depth/" in name or name.endswith(".npz")}

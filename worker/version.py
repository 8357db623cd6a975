"""The version of the code that generates trials."""

import hashlib
import importlib.metadata
from functools import cache
from importlib.resources import files
from pathlib import Path

_WORKER_PACKAGES = ("common", "scene_specs", "postprocess", "worker")


@cache
def get_code_version() -> str:
    """Return the release and a hash of the code that a worker runs, since two checkouts may share a release number."""
    code_hash = hashlib.sha256()
    for package in _WORKER_PACKAGES:
        for path in sorted(Path(str(files(f"mvkubric.{package}"))).rglob("*.py")):
            code_hash.update(path.read_bytes())
    return f"{importlib.metadata.version('mvkubric')}+{code_hash.hexdigest()[:8]}"

"""The script that starts the program: `python -I launch.py MODULE CLASS`.

mvkubric is not installed in Blender's environment, so this loads its own directory as a package. Adding the directory
to `sys.path` instead would shadow modules of the same name beside a user's Kubric function.
"""

import importlib
import importlib.util
import sys
from pathlib import Path

PACKAGE_NAME = "mvkubric_blender"

if __name__ == "__main__":
    spec = importlib.util.spec_from_file_location(PACKAGE_NAME, Path(__file__).with_name("__init__.py"))
    assert spec is not None
    sys.modules[PACKAGE_NAME] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{PACKAGE_NAME}.server").run_server(*sys.argv[1:])

"""Usage: python scripts/install-blender.py ENVIRONMENT...

Installs Blender's data files and the named environments. It imports only `common` and `worker.blender.environment`, so
the image can run it in a layer that other source changes do not invalidate.
"""

import sys

from mvkubric.common.progress import Progress
from mvkubric.worker.blender.environment import ensure_blender_data, ensure_blender_environment


def print_note(progress: Progress) -> None:
    """Print the note of a step that is starting."""
    if progress.note:
        print(progress.note, file=sys.stderr)


ensure_blender_data(print_note)
for name in sys.argv[1:]:
    ensure_blender_environment(name, print_note)

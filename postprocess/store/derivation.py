"""What an output that was converted from other data records about its source."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

import yaml

from mvkubric.common.errors import MvkubricError
from mvkubric.common.files import write_text_atomically
from mvkubric.common.yaml_loading import load_yaml
from mvkubric.postprocess.store.layout import DatasetLayout

Command = Literal["subset", "import", "export", "import of assets"]


@dataclass(frozen=True)
class Derivation:
    """A command that fills a directory from other data. Only the same derivation may write there again.

    Attributes:
        command: The command's name.
        source: The resolved path of the data.
        options: Plain values that decide the output: the command's options, and what identifies the source's content.
    """

    command: Command
    source: Path
    options: Mapping[str, Any] = field(default_factory=dict)

    def validate_destination(self, layout: DatasetLayout) -> None:
        """Raise `MvkubricError` unless the directory at `layout` is empty, or was started by this derivation."""
        path = _get_record_path(layout, self.command)
        if path.is_file():
            recorded = load_yaml(path.read_bytes(), str(path))
            # An earlier release recorded fewer options.
            changed = [key for key, value in self._get_values().items() if recorded.get(key, value) != value]
            if not changed:
                return
            cause = f": it was made with another {changed[0]}"
        elif is_derived_output(layout) or any(entry != layout.state_directory for entry in layout.root.glob("*")):
            cause = ""
        else:
            return
        raise MvkubricError(f"{layout.root} is neither empty nor this same {self.command}{cause}; choose another --out")

    def write(self, layout: DatasetLayout) -> None:
        """Record this derivation in the directory at `layout`, unless it is recorded already."""
        path = _get_record_path(layout, self.command)
        if not path.is_file():
            write_text_atomically(path, yaml.safe_dump(self._get_values()))

    def _get_values(self) -> dict[str, Any]:
        return {"source": str(self.source), **self.options}


def is_derived_output(layout: DatasetLayout) -> bool:
    """Return whether any derivation has written to the directory at `layout`."""
    return any(_get_record_path(layout, command).is_file() for command in get_args(Command))


def read_recorded_source(layout: DatasetLayout, command: Command) -> Path | None:
    """Return the source from which `command` filled the directory at `layout`, or None if it has not run there."""
    path = _get_record_path(layout, command)
    if not path.is_file():
        return None
    return Path(load_yaml(path.read_bytes(), str(path))["source"])


def record_source_items(layout: DatasetLayout, fingerprints: Mapping[str, str]) -> None:
    """Record fingerprints of the source's items, by name. Raise `MvkubricError` if one differs from its record."""
    path = layout.state_directory / "source-items.json"
    recorded = json.loads(path.read_bytes()) if path.is_file() else {}
    for name, fingerprint in fingerprints.items():
        if recorded.get(name, fingerprint) != fingerprint:
            raise make_changed_source_error(layout.root, name)
    write_text_atomically(path, json.dumps(recorded | dict(fingerprints), indent=0))


def make_changed_source_error(root: Path, item: object) -> MvkubricError:
    """Return the error for the output at `root`, whose `item` does not come from the source as it is now."""
    return MvkubricError(f"{root} holds a {item} that was made from another source than this; choose another --out")


def _get_record_path(layout: DatasetLayout, command: Command) -> Path:
    return layout.state_directory / f"{command.replace(' ', '-')}.yaml"

"""`dataset.yaml`: what a dataset is generated from. Later runs can only add scenes of the same recipe and assets."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import ValidationError

from mvkubric.common.errors import MvkubricError
from mvkubric.common.files import write_text_atomically
from mvkubric.common.records import Record
from mvkubric.common.yaml_loading import load_yaml
from mvkubric.postprocess.format.metadata import FORMAT_VERSION
from mvkubric.postprocess.store.owned_files import back_up_edited_file
from mvkubric.scene_specs.assets.records import SourceRecord
from mvkubric.scene_specs.recipe.loading import build_recipe

MANIFEST_FILE = "dataset.yaml"
GENERATOR_VERSION = 1  # Raise it when the same recipe and assets would give other scenes or other images.


class DatasetManifest(Record):
    """The content of `dataset.yaml`.

    Attributes:
        format_version: The latest format that any of the dataset's files has.
        generator_version: The version of the scenes that a recipe gives.
        beside_published: Whether the directory is a download of the published dataset, to which we add scenes.
        recipe: The recipe's `get_content_settings()`.
        assets: The sources, by `objects`, `hdris` and, with a Kubric function, `function`.
    """

    format_version: int = FORMAT_VERSION
    generator_version: int = GENERATOR_VERSION
    beside_published: bool = False
    recipe: dict[str, Any]
    assets: dict[str, SourceRecord]

    @staticmethod
    def check_format(root: Path) -> None:
        """Raise `MvkubricError` if a later release wrote the dataset at `root`, without parsing its asset lists."""
        path = root / MANIFEST_FILE
        if not path.is_file():
            return
        match = re.search(r"^format_version: +(\d+)", path.read_text("utf-8-sig", "replace"), re.MULTILINE)
        if match and int(match[1]) > FORMAT_VERSION:
            raise MvkubricError(f"{root} has format version {int(match[1])}; upgrade mvkubric")

    @classmethod
    def read(cls, root: Path) -> Self | None:
        """Return the manifest of the dataset at `root`, or None if it has none."""
        path = root / MANIFEST_FILE
        if not path.is_file():
            return None
        cls.check_format(root)
        try:
            manifest = cls.model_validate(load_yaml(path.read_bytes(), str(path)))
            # A dataset that does not record this key was lit by its HDRIs as they are.
            manifest.recipe.setdefault("assets", {}).setdefault("min_brightness", 0.0)
        except ValidationError, AttributeError:
            raise MvkubricError(f"{path} is damaged, or was not written by mvkubric; restore it") from None
        return manifest

    def write(self, root: Path) -> None:
        """Write the manifest of the dataset at `root`. A file with a user's comments or keys is first copied."""
        path = root / MANIFEST_FILE
        if path.is_file():
            values = load_yaml(path.read_bytes(), str(path))
            known_values = type(self).model_validate(values).model_dump(mode="json", exclude_unset=True)
            if path.read_bytes() != _dump_yaml(known_values).encode():
                back_up_edited_file(path)
        write_text_atomically(path, _dump_yaml(self.model_dump(mode="json")))

    def get_content_settings(self) -> dict[str, Any]:
        """Return the recorded recipe, with defaults for the keys that the release which wrote it did not have."""
        # Validation depends on whether there is a function, but not on which.
        function = "function.py:build" if "function" in self.assets else None
        return build_recipe([*self.recipe.items(), ("kubric.function", function)]).get_content_settings()

    def merge(self, requested: DatasetManifest, root: Path) -> Self:
        """Return this manifest with the assets that `requested` adds.

        Args:
            requested: The manifest of a new run. Without `assets`, only its recipe is compared.
            root: The dataset's directory, for the error message.

        Raises:
            MvkubricError: If `requested` differs in any other way.
        """
        if difference := next(self._find_differences(requested), None):
            raise MvkubricError(f"{root} holds a different dataset ({difference}); choose another --out")
        assets = dict(self.assets)
        for kind, source in requested.assets.items():
            used = dict(sorted((self.assets[kind].used | source.used).items()))
            assets[kind] = source.model_copy(update={"name": self.assets[kind].name, "used": used})
        return self.model_copy(update={"assets": assets, "format_version": FORMAT_VERSION})

    def _find_differences(self, requested: DatasetManifest) -> Iterator[str]:
        if self.generator_version != requested.generator_version:
            yield f"its generator version is {self.generator_version}, not {requested.generator_version}"
        yield from _find_changed_keys(self.get_content_settings(), requested.recipe)
        if requested.assets and set(requested.assets) != set(self.assets):
            yield f"it was generated {'with' if 'function' in self.assets else 'without'} a kubric.function"
            return
        for kind, source in requested.assets.items():
            recorded_source = self.assets[kind]
            if kind == "function" and source.used != recorded_source.used:
                yield "its kubric.function, or that function's file, has changed"
            if source.catalogue != recorded_source.catalogue:
                yield f"assets.{kind} lists other assets or weights than it did"
            for asset_id, asset in source.used.items():
                if recorded_source.used.get(asset_id, asset).sha256 != asset.sha256:
                    yield f"asset {asset_id!r} has changed: restore it"


def _dump_yaml(values: dict[str, Any]) -> str:
    return yaml.dump(values, Dumper=yaml.CSafeDumper, sort_keys=False)


def _find_changed_keys(recorded: dict[str, Any], requested: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in recorded.items():
        if isinstance(value, dict) and key != "options":
            yield from _find_changed_keys(value, requested.get(key, {}), f"{prefix}{key}.")
        elif value != requested.get(key):
            yield f"its {prefix}{key} is {value}, not {requested.get(key)}"

"""The text of a dataset's README and LICENSE."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from mvkubric.postprocess.store.layout import ALTERNATIVE_NAME_PREFIX
from mvkubric.postprocess.store.manifest import DatasetManifest
from mvkubric.postprocess.store.owned_files import OwnedFiles
from mvkubric.scene_specs.layers import LAYERS
from mvkubric.scene_specs.splits import SPLITS, SceneKey

README_FILE = "README.md"
LICENSE_FILE = "LICENSE"

# Kubric's manifests give a licence but not the author, whom CC BY requires us to name.
_AUTHORS = {
    "GSO": "Scanned Objects by Google Research, (c) 2020 Google LLC",
    "HDRI_haven": "Poly Haven and its contributors",
    "KuBasic": "the Kubric authors",
}
_LICENSE_HEADER = (
    "This dataset was made with mvkubric, which claims no rights in its output.\n"
    "Its images and labels show the assets below, scaled, posed and rendered. Their licences apply:\n"
    "keep this credit with any copy. The Creative Commons texts are at https://creativecommons.org/licenses/.\n"
)


def format_readme(manifest: DatasetManifest, scenes: Collection[SceneKey]) -> str:
    """Return the README of a dataset with this `manifest` and these `scenes`.

    For a manifest of format 1 it is the text that such a dataset has, which tells an unedited file from an edited one.
    """
    recipe = manifest.get_content_settings()
    scene_counts = Counter(key.split for key in scenes)
    source_lines = []
    for kind, source in manifest.assets.items():
        credit = _escape_markdown(_format_credit(source.name))
        licences = _escape_markdown(", ".join(sorted({asset.license for asset in source.used.values()})))
        source_lines.append(f"- {len(source.used)} {kind} from {credit}: {licences}")
    template = Path(__file__).with_name("dataset_readme.md").read_text("utf-8")
    return template.format(
        splits="\n".join(f"| {split} | {scene_counts[split]:,} |" for split in SPLITS if scene_counts[split]),
        cameras=recipe["cameras"]["count"],
        frames=recipe["frames"],
        size="x".join(map(str, recipe["resolution"])),
        rendered="drawn" if manifest.format_version == 1 else "rendered",
        engine=recipe["render"]["engine"],
        rule=recipe["visibility"],
        notes="".join(f"\n{note}\n" for note in _list_notes(manifest)),
        sources="\n".join(source_lines),
    )


def format_license(manifest: DatasetManifest) -> str:
    """Return the LICENSE of a dataset with this `manifest`, which lists every asset in use."""
    lines = []
    for source in manifest.assets.values():
        lines += ["", _join_lines(f"{_format_credit(source.name)}:")]
        lines += [f"  {_join_lines(name)}: {_join_lines(asset.license)}" for name, asset in source.used.items()]
    return _LICENSE_HEADER + "\n".join(lines) + "\n"


def read_source_text(root: Path, name: str) -> str:
    """Return the file `name` of the dataset at `root`, followed by our version of it if there are two."""
    paths = filter(Path.is_file, (root / name, root / f"{ALTERNATIVE_NAME_PREFIX}{name}"))
    return "\n".join(path.read_text("utf-8-sig", "replace") for path in paths)


def copy_license(source_root: Path, owned_files: OwnedFiles) -> None:
    """Write the LICENSE of the data at `source_root`, if it has one, into the output that has `owned_files`."""
    if text := read_source_text(source_root, LICENSE_FILE):
        owned_files.write_text(LICENSE_FILE, text)


def _list_notes(manifest: DatasetManifest) -> list[str]:
    recipe = manifest.get_content_settings()
    notes = []
    if recipe["cameras"]["motion"] != "static":
        notes.append("The cameras move: `moving_cams` is true, and each one's extrinsics are (T, 4, 4).")
    if any(recipe["cameras"]["shutter"]):
        notes.append(
            "Images are blurred over `shutter` frames. Labels are those of the frame's instant, in its middle."
        )
    notes += [layer.description for name, layer in LAYERS.items() if name in recipe["layers"]]
    if manifest.format_version >= 2:
        notes.append("A trial's own `SHA256SUMS` lists its files, by their paths from this directory.")
    return notes


def _join_lines(text: str) -> str:
    return " ".join(text.split())


def _escape_markdown(text: str) -> str:
    """An asset manifest's text must not become Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&!#~])", r"\\\1", _join_lines(text))


def _format_credit(source_name: str) -> str:
    names = source_name.split(" + ")
    return " + ".join(f"{name} ({_AUTHORS[name]})" if name in _AUTHORS else name for name in names)

"""The setting that excludes an unreadable asset from a recipe, for error messages."""

import glob
import json
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.assets.manifests import UnreadableAssetError, get_selections
from mvkubric.scene_specs.assets.records import ASSET_KINDS
from mvkubric.scene_specs.assets.sources import read_source_listing
from mvkubric.scene_specs.recipe.schema import AssetSettings, SourceSelection


@contextmanager
def suggest_exclusion(settings: AssetSettings) -> Iterator[None]:
    """End the message of an `UnreadableAssetError` in the block with the option that excludes it from `settings`."""
    try:
        yield
    except UnreadableAssetError as error:
        setting = format_exclusion_setting(settings, error.location, error.asset_id)
        if setting is None:
            raise MvkubricError(f"{error}; restore it, or choose another source") from None
        raise MvkubricError(f"{error}; restore it, or exclude it with: --set {shlex.quote(setting)}") from None


def format_exclusion_setting(settings: AssetSettings, location: str, asset_id: str) -> str | None:
    """Return the `KEY=VALUE` that equals `settings` without one asset. The value is valid in a recipe file too.

    Args:
        settings: The recipe's `assets` section.
        location: The path or URL of the asset's manifest.
        asset_id: The asset's id in that manifest.

    Returns:
        The setting, or None if the recipe does not select the asset, or selects no other of its kind.
    """
    for kind in ASSET_KINDS:
        selections = get_selections(settings, kind)
        if all(selection.source != location for selection in selections):
            continue
        source = read_source_listing(location, kind)
        new_selections = []
        for selection in selections:
            selected_ids = set(source.select_ids(selection)) & set(source.ids) if selection.source == location else ()
            if asset_id not in selected_ids:
                new_selections.append(selection)
            elif len(selected_ids) > 1:  # An entry that would select nothing is invalid, so it is dropped.
                exclude = (*selection.exclude, _make_exact_pattern(asset_id))
                new_selections.append(selection.model_copy(update={"exclude": exclude}))
        if new_selections and tuple(new_selections) != selections:
            return f"assets.{kind}=[{', '.join(map(_format_selection, new_selections))}]"
    return None


def _make_exact_pattern(asset_id: str) -> str:
    """A pattern that equals an id matches only that id, but a recipe strips the whitespace around a pattern."""
    if asset_id == asset_id.strip():
        return asset_id
    return re.sub(r"^\s|\s$", r"[\g<0>]", glob.escape(asset_id))


def _format_selection(selection: SourceSelection) -> str:
    """JSON is valid YAML, and quotes every id."""
    return json.dumps(selection.model_dump(exclude_defaults=True), ensure_ascii=False)

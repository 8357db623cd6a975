"""One kind of a recipe's assets, from one source or several, and the list that its scenes sample from."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

import numpy as np

from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.assets.exclusion import suggest_exclusion
from mvkubric.scene_specs.assets.manifests import get_selections
from mvkubric.scene_specs.assets.records import AssetGroup, AssetKind, AssetList, SourceRecord
from mvkubric.scene_specs.assets.sources import SourceListing, read_source_listing
from mvkubric.scene_specs.recipe.schema import BUILTIN, AssetSettings
from mvkubric.scene_specs.sampling import AssetPool

KUBRIC_SPLIT_SEED = 42
MAX_RECOVERY_ATTEMPTS = 2000  # Bounds the combinations of earlier states when a recipe has several sources.


class Catalogue:
    """The objects or the HDRIs of a recipe. With several sources, an id is `<source name>/<id in the source>`.

    Args:
        settings: The recipe's `assets` section.
        kind: Which of its two lists of sources to open.
        record: An existing dataset's record of this kind. If the selection is unchanged, and the sources still
            have every recorded asset (as a retired version, if `assets import` found its file removed), scenes
            sample from the recorded list. Otherwise they sample from the current list, whose fingerprint differs.

    Attributes:
        name: The names of the sources.
        ids: The sorted ids that scenes sample from.
        unrecorded_count: The number of selected assets that are not sampled because the record lacks them.
    """

    def __init__(self, settings: AssetSettings, kind: AssetKind, record: SourceRecord | None = None) -> None:
        self._kind = kind
        self._selections = get_selections(settings, kind)
        self._settings = settings
        self._hold_out = settings.hold_out
        locations = dict.fromkeys(selection.source for selection in self._selections)
        self._sources = {location: read_source_listing(location, kind) for location in locations}
        self._selected_ids = [self._sources[selection.source].select_ids(selection) for selection in self._selections]
        self._origins = self._map_origins()

        current_list = self._build_asset_list(
            {location: source.listed_ids for location, source in self._sources.items()}
        )
        self._asset_list = current_list
        if record is not None and record.catalogue != current_list.compute_fingerprint():
            self._asset_list = self._find_recorded_list(record) or current_list
        self._validate_groups()
        self._pools: dict[bool, AssetPool] = {}  # By whether the split is `test`.

        self.name = " + ".join(source.name for source in self._sources.values())
        self.ids = self._asset_list.list_ids()
        self.unrecorded_count = len(set(current_list.list_ids()) - set(self.ids))

    def get_pool(self, split: str) -> AssetPool:
        """Return the weighted ids that scenes of `split` sample from."""
        is_test = split == "test"
        if is_test not in self._pools:
            groups = [(group.weight, self._filter_by_split(group, split)) for group in self._asset_list.groups]
            self._pools[is_test] = AssetPool.from_weights(groups)
        return self._pools[is_test]

    def compute_fingerprint(self) -> str:
        """Return the SHA-256 of the list that scenes sample from."""
        return self._asset_list.compute_fingerprint()

    def make_record(self) -> SourceRecord:
        """Return the record for a dataset that samples from this catalogue, with no used assets yet."""
        return SourceRecord(name=self.name, catalogue=self.compute_fingerprint(), used={}, asset_list=self._asset_list)

    def get_origin(self, asset_id: str) -> tuple[str, str]:
        """Return the location of the asset's source, and its id in that source."""
        source, local_id = self.get_source(asset_id)
        return source.location, local_id

    def get_source(self, asset_id: str) -> tuple[SourceListing, str]:
        """Return the listing of the asset's source, and its id in that source."""
        if asset_id not in self._origins:
            raise MvkubricError(f"asset {asset_id!r} is no longer among the recipe's {self._kind}; restore it")
        return self._origins[asset_id]

    def get_license(self, asset_id: str) -> str:
        """Return the licence of the asset with this id."""
        source, local_id = self.get_source(asset_id)
        return source.get_license(local_id)

    def needs_download(self, asset_id: str) -> bool:
        """Return whether the asset's archive is remote and missing from the cache."""
        source, local_id = self.get_source(asset_id)
        with suggest_exclusion(self._settings):
            return source.needs_download(local_id)

    def _get_prefix(self, location: str) -> str:
        if len(self._sources) == 1:
            return ""
        return f"{BUILTIN if location == BUILTIN else self._sources[location].name}/"

    def _map_origins(self) -> dict[str, tuple[SourceListing, str]]:
        origins: dict[str, tuple[SourceListing, str]] = {}
        for selection, local_ids in zip(self._selections, self._selected_ids, strict=True):
            source = self._sources[selection.source]
            prefix = self._get_prefix(source.location)
            for local_id in local_ids:
                first_source, _ = origins.setdefault(prefix + local_id, (source, local_id))
                if first_source is not source:
                    raise MvkubricError(
                        f"assets.{self._kind}: two sources named {source.name} list {local_id!r}; rename one"
                    )
        return origins

    def _build_asset_list(self, listed_ids: Mapping[str, Sequence[str]]) -> AssetList:
        """Return the list that the recipe gives if each source, by location, lists only these sorted ids."""
        groups = []
        held_out_ids: set[str] = set()
        for selection, local_ids in zip(self._selections, self._selected_ids, strict=True):
            prefix = self._get_prefix(selection.source)
            source_ids = listed_ids[selection.source]
            group = AssetGroup(
                weight=selection.weight,
                include=list(selection.include),
                exclude=list(selection.exclude),
                ids=[prefix + local_id for local_id in sorted(set(local_ids).intersection(source_ids))],
            )
            groups.append(group)
            held_out_ids.update(prefix + local_id for local_id in _choose_held_out_ids(source_ids, self._hold_out))
        return AssetList(groups=groups, hold_out=self._hold_out, held_out_ids=sorted(held_out_ids))

    def _find_recorded_list(self, record: SourceRecord) -> AssetList | None:
        """Return the list that `record` stands for, or None if the recipe and its sources no longer give it."""
        available_ids = {
            location: sorted({*source.listed_ids, *source.removed_ids}) for location, source in self._sources.items()
        }
        available_list = self._build_asset_list(available_ids)
        candidates = [record.asset_list] if record.asset_list else self._list_earlier_asset_lists(record)
        for candidate in candidates:
            if candidate.compute_fingerprint() == record.catalogue and _can_sample_from(candidate, available_list):
                return candidate
        return None

    def _validate_groups(self) -> None:
        for selection, group in zip(self._selections, self._asset_list.groups, strict=True):
            if not group.ids:
                raise MvkubricError(
                    f"assets.{self._kind}: include={group.include} with exclude={group.exclude} leaves nothing of "
                    f"{self._sources[selection.source].name}; select more assets, or remove the source"
                )

    def _list_earlier_asset_lists(self, record: SourceRecord) -> Iterator[AssetList]:
        """Yield the lists that a format 1 record, which has only a fingerprint and the used ids, may stand for."""
        states_by_source = []
        for location, source in self._sources.items():
            prefix = self._get_prefix(location)
            used_ids = [local_id for local_id in (*source.ids, *source.removed_ids) if prefix + local_id in record.used]
            earlier_states = source.manifest.earlier_asset_ids if source.manifest else []
            states_by_source.append([sorted(state) for state in (source.listed_ids, used_ids, *earlier_states)])
        for states in islice(product(*states_by_source), MAX_RECOVERY_ATTEMPTS):
            yield self._build_asset_list(dict(zip(self._sources, states, strict=True)))

    def _filter_by_split(self, group: AssetGroup, split: str) -> list[str]:
        if not self._hold_out:
            return group.ids
        is_test = split == "test"
        held_out_ids = set(self._asset_list.held_out_ids)
        split_ids = [asset_id for asset_id in group.ids if (asset_id in held_out_ids) == is_test]
        if not split_ids:
            raise MvkubricError(
                f"assets.hold_out={self._hold_out} leaves none of the {len(group.ids)} {self._kind} for {split} in "
                f"the source that has {group.ids[0]!r}; {'raise' if is_test else 'lower'} it"
            )
        return split_ids


def _choose_held_out_ids(listed_ids: Sequence[str], fraction: float) -> list[str]:
    """Return the ids that Kubric's `AssetSource.get_test_split(fraction)` holds out."""
    rng = np.random.default_rng(KUBRIC_SPLIT_SEED)
    held_out_ids: list[str] = rng.choice(listed_ids, round(fraction * len(listed_ids)), replace=False).tolist()
    return held_out_ids


def _can_sample_from(recorded: AssetList, available: AssetList) -> bool:
    """Return whether both lists have the same selection, and every recorded id is still available."""
    if recorded.hold_out != available.hold_out or len(recorded.groups) != len(available.groups):
        return False
    return all(
        old.weight == new.weight
        and set(old.include) == set(new.include)
        and set(old.exclude) == set(new.exclude)
        and set(old.ids) <= set(new.ids)
        for old, new in zip(recorded.groups, available.groups, strict=True)
    )

"""Keyed random generators, and the sampling that needs no geometry."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvkubric.common.arrays import Floats
from mvkubric.scene_specs.recipe.schema import Recipe


def make_keyed_rng(*key: int | str) -> np.random.Generator:
    """Return a generator seeded by `key` alone, so that sampling from one generator never affects another."""
    digest = hashlib.sha256("/".join(map(str, key)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))


@dataclass(frozen=True)
class AssetSelection:
    """The asset ids of one scene. Every attempt at the scene uses them, so they can be fetched before simulation.

    Attributes:
        resting: One id for each object that settles before the clip.
        thrown: One id for each object that is thrown in the first frame.
        hdri: The id of the environment map.
    """

    resting: tuple[str, ...]
    thrown: tuple[str, ...]
    hdri: str


@dataclass(frozen=True)
class AssetPool:
    """A distribution over asset ids: a group is chosen by its probability, and an id uniformly within it.

    Attributes:
        groups: The probability and the ids of each group.
    """

    groups: tuple[tuple[float, Sequence[str]], ...]

    @staticmethod
    def from_weights(groups: Sequence[tuple[float, Sequence[str]]]) -> AssetPool:
        """Return the pool of (weight, ids) `groups`, with the weights normalized to probabilities."""
        total_weight = sum(weight for weight, _ in groups)
        return AssetPool(tuple((weight / total_weight, asset_ids) for weight, asset_ids in groups))

    def get_id_at_quantile(self, quantile: float) -> str:
        """Return the id at `quantile`, in [0, 1), of the distribution."""
        for probability, asset_ids in self.groups:
            if quantile < probability:
                return asset_ids[int(quantile / probability * len(asset_ids)) % len(asset_ids)]
            quantile -= probability
        # Rounding can leave the sum of the probabilities just below `quantile`.
        return asset_ids[-1]


def sample_assets(recipe: Recipe, scene_id: int, objects: AssetPool, hdris: AssetPool) -> AssetSelection:
    """Return the assets of scene `scene_id` of `recipe`, sampled with replacement from `objects` and `hdris`."""
    rng = make_keyed_rng(recipe.seed, scene_id, "cast")
    hdri = hdris.get_id_at_quantile(rng.random())
    resting = _sample_asset_ids(rng, objects, recipe.objects.resting.count)
    thrown = _sample_asset_ids(rng, objects, recipe.objects.thrown.count)
    return AssetSelection(resting, thrown, hdri)


def _sample_asset_ids(rng: np.random.Generator, pool: AssetPool, count_range: tuple[int, int]) -> tuple[str, ...]:
    count = rng.integers(*count_range, endpoint=True)
    return tuple(pool.get_id_at_quantile(quantile) for quantile in rng.random(count).tolist())


def sample_in_disc(rng: np.random.Generator, radius: float, count: int) -> Floats:
    """Return `count` points, (count, 3), uniform over the disc of `radius` about the origin in the plane z = 0."""
    distances = radius * np.sqrt(rng.random(count))
    angles = rng.uniform(0, 2 * np.pi, count)
    return np.stack([distances * np.cos(angles), distances * np.sin(angles), np.zeros(count)], axis=1)


def sample_in_range(rng: np.random.Generator, bounds: tuple[float, float]) -> float:
    """Return a value uniform within `bounds`, (minimum, maximum). Equal bounds do not advance `rng`."""
    minimum, maximum = bounds
    return minimum if minimum == maximum else rng.uniform(minimum, maximum)

import os
import shutil

import pytest
from making import as_published, generate, tiny_recipe, write_sources


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """One cache for the whole run, and never the user's."""
    os.environ["MVKUBRIC_CACHE"] = str(folder := tmp_path_factory.mktemp("cache"))
    os.environ.pop("MVKUBRIC_KERNEL_CACHE", None)
    # No test may reach Kubric's bucket, whatever its recipe says.
    os.environ["MVKUBRIC_MIRROR"] = "http://127.0.0.1:9"
    return folder


@pytest.fixture(scope="session")
def recipe(tmp_path_factory):
    """A recipe file for scenes that take a second or two, with manifests beside it."""
    folder = tmp_path_factory.mktemp("recipe") / "my assets, é"
    write_sources(folder)
    return tiny_recipe(folder)


@pytest.fixture(scope="session")
def dataset(recipe, tmp_path_factory):
    """Three scenes made with default options. Tests copy it before they change it."""
    out = tmp_path_factory.mktemp("dataset") / "out, é"
    generate(recipe, out, "--scenes", "test=1,train=2-3")
    return out


@pytest.fixture
def copy(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "copy")


@pytest.fixture(scope="session")
def twelve(recipe, tmp_path_factory):
    """The same scenes with 12 cameras, made by one worker."""
    out = tmp_path_factory.mktemp("twelve")
    generate(recipe, out, "--scenes", "test=1,train=2-3", "--set", "cameras.count=12", "--workers", 1)
    return out


@pytest.fixture
def download(twelve, tmp_path):
    """A stand-in for the published dataset: its files and no others, in shards that GNU tar packed."""
    return as_published(twelve, tmp_path / "download")


@pytest.fixture(scope="session")
def moving(recipe, tmp_path_factory):
    """Two blurred scenes with every layer, whose low cameras move and have points behind them."""
    settings = [
        *("frames=6", "resolution=[96, 72]", "points={count: 6000, floor_radius: 12}"),
        "cameras={motion: panning, travel: 2, shutter: [0.2, 1], focal_length: [28, 42], elevation: [15, 25]}",
        "layers=segmentation,forward_flow,backward_flow,normals,objects",
    ]
    out = tmp_path_factory.mktemp("moving")
    generate(recipe, out, "--scenes", "test=1,train=5", *(f"--set={setting}" for setting in settings))
    return out

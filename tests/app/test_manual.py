"""The manual's commands run, its recipes load, its links resolve, and it names every key."""

import os
import re
import shlex
import subprocess
import sys
import textwrap

import imagecodecs
import pytest
import trimesh
import typer

import mvkubric
from mvkubric.cli.commands import app
from mvkubric.common.errors import SYSTEM_LIBRARIES
from mvkubric.scene_specs.recipe.loading import RECIPE_KEYS, list_preset_names
from support.assets import make_sky, write_sources
from support.file_server import serve_directory
from support.files import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# What needs a cluster, a container, PyTorch, an installer or hours. The Kubric example has tests of its own.
SKIPPED_BLOCK_PATTERN = r"\b(make|pip|sbatch|srun|kubectl|podman|torch|mvtracker\.cli|benchmarks/|examples/)"
SMALL_CLI_FUNCTION = f'mvkubric() {{ {shlex.quote(sys.executable)} -m support.small_scenes "$@"; }}\n'


def list_code_blocks(page, language):
    return [textwrap.dedent(block) for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def list_runnable_blocks(page, language):
    return [block for block in list_code_blocks(page, language) if not re.search(SKIPPED_BLOCK_PATTERN, block)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_only_known_options(page):
    for block in list_code_blocks(page, "sh"):
        for line in re.findall(r"(?:^|\s|/)mvkubric ([a-z].*)", block.replace("\\\n", ""), re.MULTILINE):
            arguments = shlex.split(line, comments=True)
            if "podman" in block and arguments[0] != "generate":
                continue  # Here `mvkubric` is the name of an image.
            command = typer.main.get_command(app)
            while hasattr(command, "commands"):
                command = command.commands[arguments.pop(0)]
            known_options = {name for parameter in command.params for name in parameter.opts}
            assert {argument for argument in arguments if argument.startswith("--")} <= known_options, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths_resolve(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    source_pattern = r"`((?:app|benchmarks|cluster|common|postprocess|scene_specs|scripts|worker)/[\w/.-]*)"
    assert [path for path in re.findall(source_pattern, page.read_text()) if not (ROOT / path).exists()] == []


def test_every_key_preset_and_command_is_documented():
    recipes_page = (ROOT / "docs/recipes.md").read_text()
    commands_page = (ROOT / "docs/commands.md").read_text()
    for key in RECIPE_KEYS:
        assert f"`{key}`" in recipes_page or f"`.{key.split('.')[-1]}`" in recipes_page
    for name in list_preset_names():
        assert f"`{name}`" in recipes_page
        assert mvkubric.load_recipe(name).splits.list_scenes()
    for name in typer.main.get_command(app).commands:
        assert f"`{name} " in commands_page


def test_api_reference_matches_docstrings():
    command = [sys.executable, ROOT / "scripts/write-api-reference.py"]
    expected = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert (ROOT / "docs/api.md").read_text() == expected, "run `make docs`"


@pytest.mark.slow
def test_manual_runs_as_written(tmp_path):
    bucket = tmp_path / "bucket/kubric-public/assets"
    for name, manifest_name in (("GSO", "objects.json"), ("HDRI_haven", "hdris.json")):
        write_sources(bucket / name)
        (bucket / name / manifest_name).rename(bucket / name / f"{name}.json")
    working_directory = tmp_path / "work"
    for name in ("scans", "meshes", "skies"):
        (working_directory / name).mkdir(parents=True)
    for name in ("scans", "meshes"):
        trimesh.creation.box().export(working_directory / name / "box.stl")
    (working_directory / "skies/noon.hdr").write_bytes(imagecodecs.rgbe_encode(make_sky()))

    with serve_directory(tmp_path / "bucket") as server:
        environment = os.environ | {"MVKUBRIC_MIRROR": server.url, "PYTHONPATH": str(ROOT / "tests")}

        def run_command(*command, directory=working_directory):
            result = subprocess.run(
                command, cwd=directory, env=environment, capture_output=True, text=True, timeout=600
            )
            assert result.returncode == 0, f"{command[-1]}\n{result.stderr}"

        run_command("bash", "-ec", SMALL_CLI_FUNCTION + "mvkubric generate demo --out out/demo")  # As `make demo` does.
        for page in PAGES:
            for block in list_runnable_blocks(page, "sh"):
                directory = working_directory / "out/demo" if "SHA256SUMS" in block else working_directory
                run_command("bash", "-ec", SMALL_CLI_FUNCTION + block.replace(".venv/bin/", ""), directory=directory)
            for block in list_runnable_blocks(page, "python"):
                run_command(sys.executable, "-c", f"import support.small_scenes\n{block}")
            for block in list_code_blocks(page, "yaml"):
                (working_directory / "recipe.yaml").write_text(block)
                assert mvkubric.load_recipe(working_directory / "recipe.yaml")
    for name in ("data", "k8", "out/mine", "out/imported", "clips"):
        assert len(mvkubric.open(working_directory / name))


def test_error_message_lists_the_libraries_that_the_installer_installs():
    packages = (ROOT / "scripts/system-packages.txt").read_text().split()
    assert SYSTEM_LIBRARIES.split() == [name for name in packages if name.startswith("lib")]

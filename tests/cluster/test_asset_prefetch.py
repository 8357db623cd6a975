"""The estimate of a run's download."""

import functools
import subprocess
import sys
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import mvkubric
from mvkubric.cluster.asset_prefetch import estimate_download_bytes
from support.assets import add_brick_copies, write_sources, write_tiny_recipe


class LoggingHandler(SimpleHTTPRequestHandler):
    def log_request(self, *_):
        self.server.requests.append((self.command, self.path))


@pytest.fixture
def server(tmp_path):
    directory = tmp_path / "assets"
    write_sources(directory)
    handler = functools.partial(LoggingHandler, directory=tmp_path.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.requests = []
        server.directory = directory
        server.url = f"http://127.0.0.1:{server.server_port}/{tmp_path.name}/assets"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def make_overrides(url):
    return {"assets.objects": f"{url}/objects.json", "assets.hdris": f"{url}/hdris.json"}


def test_estimate_counts_only_required_archives_that_the_cache_lacks(server):
    recipe_path = write_tiny_recipe(server.directory)
    sizes = {path.name.removesuffix(".tar.gz"): path.stat().st_size for path in server.directory.glob("*.tar.gz")}
    overrides = make_overrides(server.url)
    brick_overrides = overrides | {"assets.objects": {"source": overrides["assets.objects"], "include": "brick"}}
    brick_recipe = mvkubric.load_recipe(recipe_path, brick_overrides)
    assert estimate_download_bytes(brick_recipe) == sizes["brick"] + sizes["noon"]
    mvkubric.fetch_assets(recipe_path, overrides=brick_overrides)
    assert estimate_download_bytes(brick_recipe) == 0
    assert estimate_download_bytes(mvkubric.load_recipe(recipe_path, overrides, "train=1-20")) == sizes["ball"]


def test_estimate_extrapolates_from_a_bounded_sample(server):
    add_brick_copies(server.directory / "objects.json", [f"copy{index}" for index in range(998)])
    recipe = mvkubric.load_recipe("demo", {"assets.objects": f"{server.url}/objects.json"}, "train=1-5000")
    brick_bytes = (server.directory / "brick.tar.gz").stat().st_size
    assert estimate_download_bytes(recipe) == pytest.approx(1000 * brick_bytes, rel=0.1)
    assert len(server.requests) < 30
    assert [path.rpartition("/")[2] for method, path in server.requests if method == "GET"] == ["objects.json"]


def test_estimate_is_none_without_retries_if_the_server_is_unreachable(unreachable_url):
    start_time = time.monotonic()
    assert estimate_download_bytes(mvkubric.load_recipe("demo", make_overrides(unreachable_url))) is None
    assert time.monotonic() - start_time < 2


def test_estimate_needs_no_renderer_and_starts_no_process(server):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["mitsuba", "drjit", "pybullet", "trimesh", "manifold3d", "ray", "OpenEXR"]))
import mvkubric
from mvkubric.cluster.asset_prefetch import estimate_download_bytes
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and sys.exit("started a process"))
objects = ["builtin", "{server.url}/objects.json"]
print(estimate_download_bytes(mvkubric.load_recipe("demo", {{"assets.objects": objects}}, "train=1-20")))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) == sum(path.stat().st_size for path in server.directory.glob("b*.tar.gz"))

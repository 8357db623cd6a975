"""Real Ray clusters, whose nodes are network namespaces."""

import os
import re
import signal
import subprocess
from contextlib import suppress

import numpy as np
import psutil
import pytest

import mvkubric
from support.cli import MVKUBRIC, get_cli_error, run_generate
from support.files import hash_files
from support.network import HEAD_ADDRESS, Network, needs_root, run_ip
from support.processes import find_scene_workers, wait_until

pytestmark = [pytest.mark.slow, needs_root]


@pytest.fixture
def network():
    with Network() as test_network:
        yield test_network


def start_driver(network, log, *arguments):
    command = [*network.get_command_prefix(1), MVKUBRIC, "generate", *map(str, arguments), "--address", HEAD_ADDRESS]
    with log.open("a") as file:
        return subprocess.Popen(command, env=network.environment, stdout=file, stderr=file)


def test_local_run_uses_only_loopback(network, recipe, tmp_path):
    network.add_host(1)
    # With a default route, Ray prefers the external address. This one leads to a bridge with no other host.
    run_ip(f"-n {network.get_command_prefix(1)[-1]} route add default via 10.77.0.254")
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto,sendmsg", "-o", tmp_path / "calls"]
    run_generate(recipe, tmp_path / "out", prefix=[*network.get_command_prefix(1), *strace])
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', (tmp_path / "calls").read_text()))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_run_with_killed_workers_nodes_and_driver_equals_reference_run(network, recipe, tmp_path):
    reference_run = mvkubric.generate(recipe, tmp_path / "reference", scenes="train=1-40", keep="trials")
    peak_bytes = [result.peak_bytes for result in reference_run.made.values()]
    assert np.mean(peak_bytes[-10:]) < 1.05 * np.mean(peak_bytes[:10]), "memory grows from scene to scene"
    assert not list((tmp_path / "reference/.mvkubric/drafts").iterdir())

    root = tmp_path / "out"
    log = tmp_path / "log"
    arguments = (recipe, "--out", root, "--scenes", "train=1-40", "--timeout", 20)
    network.start_ray(1)
    network.start_ray(2)
    driver = start_driver(network, log, *arguments)

    def has_logged(text):
        assert driver.poll() is None, log.read_text()
        return text in log.read_text()

    def signal_worker(host, signal_number):
        """Suspend a worker first, so that it cannot finish between being found and getting the signal."""
        for worker in find_scene_workers(root):
            with suppress(psutil.NoSuchProcess):
                if worker.pid in network.list_pids(host):
                    worker.suspend()
                    if worker in find_scene_workers(root):
                        worker.send_signal(signal_number)
                        return True
                    worker.resume()
        return False

    wait_until(lambda: signal_worker(1, signal.SIGKILL))
    wait_until(lambda: has_logged("killed by SIGKILL"))
    wait_until(lambda: signal_worker(1, signal.SIGSTOP))
    network.start_ray(3)
    wait_until(lambda: has_logged("Node 10.77.0.3 renders"))
    wait_until(lambda: signal_worker(2, signal.SIGSTOP))
    network.kill_processes(2)
    wait_until(lambda: has_logged("Ray lost the task") and has_logged("timed out after 20 s"))
    driver.kill()
    driver.wait()
    wait_until(lambda: not find_scene_workers(root))
    assert 0 < mvkubric.status(root).done < 40

    assert start_driver(network, log, *arguments).wait(600) == 0, log.read_text()
    digests = hash_files(root)
    assert len({name.split("/")[1] for name in digests}) == 40
    assert digests == hash_files(tmp_path / "reference")
    assert not list((root / ".mvkubric/drafts").iterdir()) and not mvkubric.status(root).failed


def test_unhealthy_nodes_get_no_work_and_each_job_sees_one_gpu(network, recipe, tmp_path):
    root = tmp_path / "out"
    root.mkdir()
    # Ray assigns these GPUs by index without touching them.
    network.start_ray(1, "--num-gpus=8")
    network.start_ray(2, prefix=["sh", "-c", 'mount -t tmpfs hidden "$0" && exec "$@"', root])
    network.start_ray(3)
    log = tmp_path / "log"
    driver = start_driver(network, log, recipe, "--out", root, "--scenes", "train=1-16")
    devices = set()

    def crash_workers_on_third_node():
        for process in psutil.process_iter(["cmdline", "environ"]):
            variables = process.info["environ"] or {}
            if "mvkubric.worker.main" in (process.info["cmdline"] or ()) and "CUDA_VISIBLE_DEVICES" in variables:
                devices.add(variables["CUDA_VISIBLE_DEVICES"])
        for worker in find_scene_workers(root):
            with suppress(psutil.NoSuchProcess):
                if worker.pid in network.list_pids(3):
                    worker.send_signal(signal.SIGSEGV)
        return driver.poll() is not None

    wait_until(crash_workers_on_third_node, 600)
    assert driver.returncode == 0 and mvkubric.status(root).done == 16, log.read_text()
    assert "Node 10.77.0.2 gets no work: it cannot see" in log.read_text()
    assert "Node 10.77.0.3 gets no work: it keeps failing: killed by SIGSEGV" in log.read_text()
    assert devices - {""} and all(device.isdigit() for device in devices - {""})

    other_token_environment = network.environment | {"RAY_AUTH_TOKEN": os.urandom(32).hex()}
    error = get_cli_error(
        "generate",
        recipe,
        "--out",
        tmp_path / "b",
        "--address",
        HEAD_ADDRESS,
        prefix=network.get_command_prefix(1),
        env=other_token_environment,
    )
    assert "cannot join Ray" in error

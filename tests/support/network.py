"""Hosts in separate network namespaces, joined by one bridge, with no route out. It needs root."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from support.processes import wait_until

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="namespaces and mounts need root")

SUBNET = "10.77.0"
BRIDGE_HOST = 0
HEAD_HOST = 1
HEAD_ADDRESS = f"{SUBNET}.{HEAD_HOST}:6379"


def run_ip(arguments):
    """Run `ip` with the space-separated `arguments`, and return its output."""
    return subprocess.run(["ip", *arguments.split()], check=True, capture_output=True, text=True).stdout


class Network(ExitStack):
    """A subnet whose hosts are numbered from 1. On exit, it kills their processes and deletes their namespaces.

    Attributes:
        home: The HOME directory of Ray's processes, which also holds each host's log.
        environment: The variables with which a process can join this network's Ray cluster.
    """

    def __init__(self):
        super().__init__()
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="mvk", ignore_cleanup_errors=True)))
        # Without this file, Ray's head probes cloud metadata addresses.
        (self.home / "ray_bootstrap_config.yaml").write_text("{}\n")
        self.environment = os.environ | {
            "HOME": str(self.home),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            # With its defaults, Ray takes half a minute to declare a node dead.
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_failure_threshold": "4",
        }
        bridge_namespace = self._create_namespace(BRIDGE_HOST)
        run_ip(f"-n {bridge_namespace} link add bridge0 up type bridge")

    def add_host(self, host):
        """Create the namespace of `host`, and connect it to the bridge."""
        namespace = self._create_namespace(host)
        bridge_namespace = _get_namespace_name(BRIDGE_HOST)
        run_ip(
            f"-n {bridge_namespace} link add port{host} master bridge0 up type veth peer name eth0 netns {namespace}"
        )
        run_ip(f"-n {namespace} address add {SUBNET}.{host}/24 dev eth0")
        run_ip(f"-n {namespace} link set eth0 up")

    def get_command_prefix(self, host):
        """Return the prefix that runs a command on `host`."""
        return ["ip", "netns", "exec", _get_namespace_name(host)]

    def start_ray(self, host, *options, cores=1, prefix=()):
        """Add `host` and run `ray start OPTIONS` there, after the `prefix` command. `HEAD_HOST` becomes the head."""
        self.add_host(host)
        if host == HEAD_HOST:
            role_options = ["--head", "--include-dashboard=false", f"--temp-dir={self.home}"]
        else:
            role_options = [f"--address={HEAD_ADDRESS}"]
        command = [
            *self.get_command_prefix(host),
            *prefix,
            Path(sys.executable).with_name("ray"),
            "start",
            *role_options,
            f"--node-ip-address={SUBNET}.{host}",
            *options,
            f"--num-cpus={cores}",
            "--object-store-memory=80000000",
        ]
        log_path = self.home / f"{host}.log"
        with log_path.open("w") as log:
            result = subprocess.run(command, env=self.environment, stdout=log, stderr=log, timeout=180)
        assert result.returncode == 0, log_path.read_text()

    def list_pids(self, host):
        """Return the ids of the processes on `host`."""
        return {int(pid) for pid in run_ip(f"netns pids {_get_namespace_name(host)}").split()}

    def kill_processes(self, host):
        """Kill the processes on `host`, including any that they start meanwhile."""

        def kill_remaining_processes():
            pids = self.list_pids(host)
            for pid in pids:
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(pid).kill()
            return not pids

        wait_until(kill_remaining_processes)

    def _create_namespace(self, host):
        namespace = _get_namespace_name(host)
        run_ip(f"netns add {namespace}")
        self.callback(run_ip, f"netns delete {namespace}")
        self.callback(self.kill_processes, host)
        run_ip(f"-n {namespace} link set lo up")
        return namespace


def _get_namespace_name(host):
    return f"mvk{os.getpid()}-{host}"

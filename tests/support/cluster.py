"""Real Ray clusters of several nodes, which conftest.py keeps on this machine."""

import contextlib
import logging
import os
import sys
import tempfile
from pathlib import Path

import pytest

from support import eventually

_STORE_BYTES = 300 * 2**20

# A removed node is noticed in a second. A slow one still has the usual ten for each answer.
_QUICK_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 200,
    "health_check_failure_threshold": 5,
}


class Cluster:
    """A running cluster. Child processes find it through RAY_ADDRESS."""

    def __init__(self, nodes):
        self._nodes = nodes

    @property
    def address(self):
        return self._nodes.address

    @property
    def dashboard_url(self):
        return f"http://{self._nodes.webui_url}"

    def add_node(self, num_cpus=2, **options):
        return self._nodes.add_node(num_cpus=num_cpus, object_store_memory=_STORE_BYTES, **options)

    def remove_node(self, node):
        """Kills the node's processes without warning, unless it is gone already."""
        if node in self._nodes.worker_nodes:
            self._nodes.remove_node(node, allow_graceful=False)

    def await_removal(self, node):
        """Waits until Ray has noticed."""
        import ray

        assert eventually(
            lambda: (
                not any(each["Alive"] and each["NodeID"] == node.node_id for each in ray.nodes())
            )
        )


@contextlib.contextmanager
def running_cluster(*, dashboard=False):
    """Two nodes of 2 CPUs, the second with a make-believe GPU, and this process connected."""
    # Not under pytest's folder: the paths of Ray's sockets must be short.
    with (
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RAY_TMPDIR", folder)
        # Ray's jobs run the `python` that they find, and this environment may not be activated.
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        # Workers import the tests' helpers, as they would a user's installed modules.
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)

        import ray
        import ray.cluster_utils

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported too early"
        nodes = ray.cluster_utils.Cluster()
        try:
            cluster = Cluster(nodes)
            cluster.add_node(
                include_dashboard=dashboard, dashboard_port=0, _system_config=_QUICK_HEALTH_CHECKS
            )
            patch.setenv("RAY_ADDRESS", cluster.address)
            ray.init(address=cluster.address, logging_level=logging.ERROR, log_to_driver=False)
            cluster.add_node(num_gpus=1)
            yield cluster
        finally:
            ray.shutdown()
            nodes.shutdown()

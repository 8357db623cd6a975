"""How a run is carried out."""

from mvkubric.cluster.launch.container import Container
from mvkubric.common.records import Record
from mvkubric.worker.jobs import BaseDataset

DEFAULT_NODE_WAIT_SECONDS = 300


class RunOptions(Record):
    """Where and how scenes are generated. None of it changes a trial.

    Attributes:
        workers: The most scenes at a time, or None to choose from cores, memory and GPUs.
        address: The Ray cluster to use, or None to start a local one.
        container: The image that workers run in, or None.
        timeout: The seconds after which a scene is killed, or None to follow the estimate.
        node_wait: The seconds to wait while a cluster has no usable node.
        prepare_only: Whether the scenes are left to `mvkubric worker`.
        base: The dataset whose views need no rendering, when one is extended.
    """

    workers: int | None = None
    address: str | None = None
    container: Container | None = None
    timeout: float | None = None
    node_wait: float = DEFAULT_NODE_WAIT_SECONDS
    prepare_only: bool = False
    base: BaseDataset | None = None

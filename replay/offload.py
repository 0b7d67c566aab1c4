"""The time that ZeRO-Offload and ZeRO-Infinity spend on the host. No measurement backs it, so ranges doubt it."""

from commtrace.hardware.cluster import Cluster
from commtrace.training.flops import optimizer_share
from commtrace.training.job import Job

# Of any change in the offload time, how much may be wrong.
DOUBT = 0.5
ASSUMPTION = "CPU offload is modelled from PCIe and host memory bandwidth, with no measurement to check it against."

_PCIE_EFFICIENCY = 0.75
# Adam on the CPU moves about 30 bytes per parameter, through some 120 GB/s of memory that a node's ranks share.
_NODE_ADAM_PARAMS_PER_S = 4e9


def offload_s(job: Job, stage: int, cluster: Cluster) -> float:
    """Per step: gradients go down, the CPU steps, and weights come back, with `all` before every pass."""
    if job.offload == "none" or cluster.gpu is None:
        return 0.0
    shard = optimizer_share(job, job.stage_params(stage))
    uploads = 2 * job.micro_batches if job.offload == "all" else 1
    copies_s = (
        shard
        * (job.gradient_bytes + uploads * job.element_bytes)
        / (_PCIE_EFFICIENCY * cluster.gpu.pcie_gb_per_s * 1e9)
    )
    return copies_s + shard * min(cluster.gpus_per_node, job.layout.gpus) / _NODE_ADAM_PARAMS_PER_S

"""The time that ZeRO-Offload and ZeRO-Infinity spend on the host. No measurement backs it, so it widens the range."""

from commtrace.hardware.cluster import Cluster
from commtrace.training.job import Job
from commtrace.training.sharding import optimizer_params, stock_of
from commtrace.training.units import Units

# Of any change in the offload time, how much may be wrong.
UNCERTAINTY = 0.5
ASSUMPTION = "Offload is modelled from the bandwidths of PCIe, host memory and drives, with no measurement to check it."

# Judgements. Adam on the CPU moves about 30 bytes per parameter, through some 120 GB/s of memory that a node's ranks
# share. A node's drives are taken for four of PCIe 4, which read and write 3 GB/s each for long.
_PCIE_EFFICIENCY = 0.75
_NODE_ADAM_PARAMS_PER_S = 4e9
_NODE_NVME_BYTES_PER_S = 12e9


def host_copy_s(size_bytes: float, cluster: Cluster) -> float:
    return size_bytes / (_PCIE_EFFICIENCY * cluster.gpu.pcie_gb_per_s * 1e9) if cluster.gpu else 0.0


def offload_s(job: Job, units: Units, cluster: Cluster) -> float:
    """For a stage that holds `units`, per step: gradients go down, the CPU steps, and weights come back.

    With `all`, weights come before every pass. On NVMe the state is also read and written, and those weights read.
    """
    sharding = job.sharding
    if sharding.offload == "none" or cluster.gpu is None:
        return 0.0
    stepped = optimizer_params(sharding, units) * sharding.offload_fraction
    fetched_bytes = 0.0
    if sharding.offload == "all":
        held = sum(stock_of(units, each).params / sharding.shards(each).size for each in (False, True))
        fetched_bytes = 2 * job.pipeline.micro_batches * held * sharding.weight_bytes
    copied_bytes = stepped * sharding.gradient_bytes + (fetched_bytes or stepped * sharding.weight_bytes)
    shared_s = stepped / _NODE_ADAM_PARAMS_PER_S
    if sharding.offload_device == "nvme":
        shared_s += (2 * stepped * sharding.optimizer_bytes + fetched_bytes) / _NODE_NVME_BYTES_PER_S
    return host_copy_s(copied_bytes, cluster) + shared_s * min(cluster.gpus_per_node, job.mesh.gpus)

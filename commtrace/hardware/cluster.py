"""The machines that a run uses: its hardware facts, completed from the catalog."""

import math
from enum import StrEnum
from typing import Annotated

import msgspec

from commtrace.hardware.catalog import Catalog, Gpu
from commtrace.runtime.units import BYTES_PER_S_PER_GBPS
from commtrace.trace.facts import USUAL_NODE_GPUS, Backend, Count, Facts, NetworkTopology, ScaleUp
from commtrace.trace.operations import Op

_DEFAULT_NODES_PER_RACK = 16

Factor = Annotated[float, msgspec.Meta(ge=1e-4, le=1e4)]


class Link(StrEnum):
    SCALE_UP = "scale-up"
    NETWORK = "network"


class Correction(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Further factors for one measured operation on one size of group, which say nothing of the others."""

    op: Op
    ranks: Count
    nodes: Count
    latency: Factor
    bandwidth: Factor


class Calibration(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """What `commtrace calibrate` measured, as factors on the shipped constants of the collective model."""

    launch_latency: Factor = 1.0
    scale_up_latency: Factor = 1.0
    scale_up_bandwidth: Factor = 1.0
    scale_up_direct_bandwidth: Factor = 1.0  # A further factor for all-to-all and send/receive.
    nvls_bandwidth: Factor = 1.0  # A further factor for reductions in the switch.
    network_latency: Factor = 1.0
    network_bandwidth: Factor = 1.0
    network_direct_bandwidth: Factor = 1.0
    network_peer_bandwidth: Factor = 1.0  # On the most that one pair of ranks reaches.
    network_tree_bandwidth: Factor = 1.0  # For trees over more than two nodes.
    network_ring_latency: Factor = 1.0
    network_ring_overlap: Factor = 1.0  # Above 1, more of a ring's latency hides behind its bytes.
    measured: tuple[Correction, ...] = ()


class Sites(msgspec.Struct, frozen=True, kw_only=True):
    """Data centres, as one job lies across them."""

    count: int
    stride: int  # So many consecutive ranks share a site, and the next as many the next site.
    bytes_per_s: float  # Between two, one way.
    latency_s: float
    senders: float  # The GPUs of one site that use the link at the same time.
    reduces_within: bool  # The framework gathers and reduces inside each site, so that only the shards cross.

    def site_of(self, rank: int) -> int:
        return rank // self.stride % self.count


class Cluster(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    gpu: Gpu | None  # None for a CPU job, or a log that does not name its GPU.
    gpus_per_node: int
    scale_up: ScaleUp
    fabric: str
    node_gbps: float
    nodes_per_rack: int = _DEFAULT_NODES_PER_RACK
    oversubscription: float = 1.0
    topology: NetworkTopology = "clos"
    backend: Backend = "nccl"
    sites: Sites | None = None  # `Setup` adds them, since they depend on the job's layout.
    calibration: Calibration | None = None

    @property
    def node_bytes_per_s(self) -> float:
        return self.node_gbps * BYTES_PER_S_PER_GBPS

    @property
    def scale_up_bytes_per_s(self) -> float | None:
        """One GPU's link to the others in its node, per direction."""
        if self.gpu is None:
            return None
        return 1e9 * (self.gpu.pcie_gb_per_s if self.scale_up == "pcie" else self.gpu.scale_up_gb_per_s)

    @property
    def domain_gpus(self) -> int:
        """GPUs that reach each other without the network: a node, or a whole NVL72 rack."""
        if self.gpu and self.gpu.scale_up_domain and self.scale_up == "switch":
            return max(self.gpu.scale_up_domain, self.gpus_per_node)
        return self.gpus_per_node

    @property
    def domain_bytes_per_s(self) -> float:
        """Over the NICs of all the nodes in one scale-up domain."""
        return self.node_bytes_per_s * self.domain_gpus / self.gpus_per_node

    def billed_gpus(self, gpus: int) -> int:
        """Nodes are rented whole."""
        return math.ceil(gpus / self.gpus_per_node) * self.gpus_per_node

    def facts(self) -> dict[str, object]:
        fields = msgspec.structs.asdict(self) | {"gpu": self.gpu and self.gpu.name}
        return {name: value for name, value in fields.items() if name not in ("calibration", "sites")}


def cluster_of(facts: Facts, catalog: Catalog, calibration: Calibration | None = None) -> Cluster:
    """What the facts leave out is that of the GPU's usual node."""
    gpu = catalog.gpu(facts.gpu) if facts.gpu else None
    backend = facts.backend or ("rccl" if gpu and gpu.is_amd else "nccl")
    usual_fabric = "ethernet" if backend == "gloo" else gpu.fabric if gpu else "infiniband"
    fabric = catalog.fabric(facts.fabric or usual_fabric)
    gpus_per_node = facts.gpus_per_node or (gpu.gpus_per_node if gpu else USUAL_NODE_GPUS)
    # Each GPU of the usual node brings its share of the NICs, also to a smaller or a larger one.
    share = gpus_per_node / (gpu.gpus_per_node if gpu else USUAL_NODE_GPUS)
    usual_gbps = gpu.node_gbps * share if gpu and gpu.fabric == fabric.name else fabric.node_gbps * max(1, share)
    return Cluster(
        gpu=gpu,
        gpus_per_node=gpus_per_node,
        scale_up=facts.scale_up or (gpu.scale_up if gpu else "switch"),
        fabric=fabric.name,
        node_gbps=facts.node_gbps or usual_gbps,
        nodes_per_rack=facts.nodes_per_rack or _DEFAULT_NODES_PER_RACK,
        oversubscription=max(1.0, facts.oversubscription or 1.0),
        topology=facts.topology or "clos",
        backend=backend,
        calibration=calibration,
    )

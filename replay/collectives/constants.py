"""The constants of the collective model. Each describes a GPU generation, a kind of link or a fabric, never a run."""

import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from commtrace.hardware.cluster import Cluster

PATH = Path(__file__).parent.with_name("data") / "collectives.toml"

# What stands in for hardware without constants of its own: the nearest relative, or else the plainest kind.
_RELATIVES = {"volta": "ampere", "cdna2": "cdna3", "cdna4": "cdna3"}
_PLAIN_GENERATION, _PLAIN_FABRIC = "ampere", "roce"


class _Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, cache_hash=True):
    pass


class NodeConstants(_Table, frozen=True, kw_only=True):
    """Of the links inside a node. Efficiencies are shares of the sheet rate."""

    ring_efficiency: float
    direct_efficiency: float  # All-to-all and send/receive.
    nvls_efficiency: float = 0.0  # Zero where the switch cannot reduce.
    nvls_us: float = 0.0  # The latency of a reduction in the switch.
    copy_steps: float  # A rank's copy of its own shard, in ring steps at the full rate.
    launch_us: float
    hop_scale: float  # On NCCL's own hop latencies under LL and LL128...
    simple_hop_scale: float  # ...and under Simple.


class FabricConstants(_Table, frozen=True, kw_only=True):
    efficiency: float  # Share of the NICs' sheet rate that a ring reaches.
    direct_share: float  # Of that, in an all-to-all.
    hop_us: float  # From one GPU to another across the network, under LL.
    fence_us: float  # What the Simple protocol adds to that.
    ll128_share: float = 0.0  # Of the Simple protocol's rate. Zero where LL128 cannot run.
    plug_in: bool = False  # The host's CPU drives it, through a plug-in of NCCL.
    node_ceiling_gb_per_s: float = float("inf")


class SharedConstants(_Table, frozen=True, kw_only=True):
    """Of the algorithms themselves. An overlap is the p of `Option.time_s`."""

    node_overlap: float
    ring_overlap: float
    tree_overlap: float
    direct_overlap: float
    link_overlap: float  # The same p, between the times on the scale-up link and on the network.
    network_ll_share: float  # Of the Simple protocol's rate.
    deep_tree_share: float  # Of a ring's rate on the network, for a tree over more than two nodes.
    relay_hops: float  # The least that a local step of a ring across nodes costs, in network hops.
    message_hops: float  # What each further remote peer adds to an all-to-all, in network hops.
    peer_gb_per_s: float  # The most that one pair of ranks reaches across the network.
    old_host_share: float  # Of a plug-in fabric's rate, on hosts with PCIe 4 or older.
    rack_nvls_share: float  # Of NVLS's rate, where the switches join several nodes.
    rack_nics: float  # The most NICs of a multi-node domain that one collective's channels keep busy.


class GlooConstants(_Table, frozen=True, kw_only=True):
    efficiency: float  # Share of the link's rate that is payload.
    one_way_share: float  # Of that, in an all-gather or all-to-all, whose sends and receives overlap only in part.
    step_us: float
    socket_gb_per_s: float  # The pace of a rank's copies and sums, which adds to the wire and is all on loopback.


class Constants(_Table, frozen=True, kw_only=True):
    shared: SharedConstants
    gloo: GlooConstants
    nodes: dict[str, NodeConstants]  # By GPU generation, or "pcie".
    fabrics: dict[str, FabricConstants]


class Tuning(NamedTuple):
    """The constants that apply to one cluster."""

    node: NodeConstants
    fabric: FabricConstants
    shared: SharedConstants
    gloo: GlooConstants


@cache
def fitted_constants() -> Constants:
    return msgspec.convert(tomllib.loads(PATH.read_text(encoding="utf-8")), Constants)


def tuning_of(cluster: Cluster, constants: Constants) -> Tuning:
    generation = cluster.gpu.generation if cluster.gpu else _PLAIN_GENERATION
    kind = "pcie" if cluster.scale_up == "pcie" else _RELATIVES.get(generation, generation)
    return Tuning(
        constants.nodes.get(kind) or constants.nodes[_PLAIN_GENERATION],
        constants.fabrics.get(cluster.fabric) or constants.fabrics[_PLAIN_FABRIC],
        constants.shared,
        constants.gloo,
    )

"""The time of an all-to-all that sends a token once to each node, which passes it on to its ranks, as DeepEP does."""

from functools import lru_cache

from commtrace.hardware.cluster import Cluster
from commtrace.replay.collectives.constants import fitted_constants, tuning_of
from commtrace.replay.collectives.cost import Cost, collective_cost
from commtrace.replay.collectives.paths import paths_of
from commtrace.replay.collectives.placement import Placement
from commtrace.replay.collectives.topology import topology_of
from commtrace.trace.operations import Op
from commtrace.training.ops import FanOut

# The ranks first tell each other how many tokens are coming.
_ROUNDS = 2
# There a GPU cannot drive the NIC itself, and the ports of DeepEP are no quicker than NCCL's plain all-to-all.
_THROUGH_THE_HOST = ("efa", "ethernet")


@lru_cache(maxsize=4096)
def fan_out_cost(cluster: Cluster, fan_out: FanOut, placement: Placement) -> Cost:
    """The tiers work side by side, so the slowest decides. DeepEP's published rates are about a ring's."""
    if placement.nodes > 1 and cluster.fabric in _THROUGH_THE_HOST:
        return collective_cost(cluster, Op.ALL_TO_ALL, round(fan_out.token_bytes * fan_out.top_k), placement)
    tuning, tiers = tuning_of(cluster, fitted_constants()), topology_of(cluster)
    paths, nodes = paths_of(cluster, placement, tuning), placement.nodes
    local_bytes = fan_out.token_bytes * fan_out.places(placement.ranks) * (1 - 1 / placement.ranks_per_node)
    sent_bytes = fan_out.token_bytes * fan_out.nodes(nodes)
    times_s = {
        tiers.domain: local_bytes / (paths.local * tuning.node.direct_efficiency),
        tiers.rack: sent_bytes * (1 - 1 / nodes) / (paths.nics / placement.ranks_per_node),
        tiers.spine: sent_bytes * (1 - 1 / placement.racks) / (paths.uplink * placement.racks / placement.ranks),
    }
    hops_s = tiers.domain.latency_s + (tiers.rack.latency_s if nodes > 1 else 0)
    slowest = max(times_s, key=times_s.__getitem__)
    return Cost(_ROUNDS * (tuning.node.launch_us * 1e-6 + hops_s), times_s[slowest], slowest.link, "fan-out")

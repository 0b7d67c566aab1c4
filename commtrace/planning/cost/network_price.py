"""A GPU's price is for one network. A better one needs a price of its own."""

from commtrace.hardware.cluster import Cluster, cluster_of
from commtrace.planning.cost.tariff import Tariff
from commtrace.planning.recorded import Recorded
from commtrace.planning.space.candidate import Candidate, fleet_of
from commtrace.replay.what_if import target_facts
from commtrace.trace.facts import Facts

_OF_THE_NETWORK = ("gpu", "node_gbps", "fabric", "gpus_per_node", "scale_up")


def surcharge_usd_per_gpu_hour(candidate: Candidate, recorded: Recorded, tariff: Tariff) -> float | None:
    """Nothing up to the GPU's usual network, the recorded one or a cluster file's. None is unknown."""
    asked = {name: candidate[name] for name in _OF_THE_NETWORK if name in candidate}
    if len(asked) == 1:
        return 0.0
    gpu, catalog = fleet_of(asked["gpu"]).shares[0], recorded.catalog
    own = cluster_of(target_facts(recorded.facts, recorded.what_if(asked), catalog), catalog)
    if (quoted := tariff.question.network_price.get(own.node_gbps)) is not None:
        return quoted
    known = [Facts(gpu=gpu), *([recorded.facts] if gpu == recorded.gpu.name else [])]
    known += [Facts(gpu=gpu).overlay(recorded.on_offer)] if gpu == recorded.offered_gpu else []
    return 0.0 if any(_is_within(own, cluster_of(facts, catalog)) for facts in known) else None


def _is_within(own: Cluster, priced: Cluster) -> bool:
    has_more = own.node_gbps * priced.gpus_per_node > priced.node_gbps * own.gpus_per_node
    return not has_more and own.domain_gpus <= priced.domain_gpus

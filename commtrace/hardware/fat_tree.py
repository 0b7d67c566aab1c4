"""The switches and links of a network between nodes."""

import math
from typing import NamedTuple

from commtrace.hardware.cluster import Cluster
from commtrace.runtime.errors import InputError


class Parts(NamedTuple):
    switches: int
    links: int  # One for each NIC port, and one for each connection between two switches.


def parts_of(cluster: Cluster, gpus: int, switch_ports: int, port_gbps: float) -> Parts:
    """Each site has a network of its own. A rail joins the same port of every scale-up domain."""
    sites = cluster.sites.count if cluster.sites else 1
    nodes, node_ports = math.ceil(gpus / sites / cluster.gpus_per_node), math.ceil(cluster.node_gbps / port_gbps - 1e-9)
    if cluster.topology == "clos":
        each = fat_tree(nodes * node_ports, switch_ports, cluster.oversubscription)
        return Parts(sites * each.switches, sites * each.links)
    domain_nodes = min(nodes, cluster.domain_gpus // cluster.gpus_per_node)
    rails, domains = domain_nodes * node_ports, math.ceil(nodes / domain_nodes)
    rail = fat_tree(domains, switch_ports, cluster.oversubscription)
    rails_per_switch = max(1, switch_ports // domains)
    return Parts(sites * math.ceil(rails / rails_per_switch) * rail.switches, sites * rails * rail.links)


def fat_tree(ends: int, ports: int, oversubscription: float = 1.0) -> Parts:
    """In the fewest tiers, up to three. Only the leaves are oversubscribed."""
    if ends <= ports:
        return Parts(1, ends)
    down = min(ports - 1, math.floor(ports * oversubscription / (1 + oversubscription)))
    leaves, uplinks = math.ceil(ends / down), math.ceil(ends / oversubscription)
    top = math.ceil(uplinks / ports)
    if leaves <= ports:
        return Parts(leaves + top, ends + uplinks)
    if leaves > ports * (ports // 2):
        most = ports * (ports // 2) * down
        raise InputError(
            f"{ends:,} NICs are more than three tiers of {ports} ports hold ({most:,}); raise --switch-ports"
        )
    return Parts(leaves + math.ceil(uplinks / (ports // 2)) + top, ends + 2 * uplinks)

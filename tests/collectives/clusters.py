from commtrace.hardware.catalog import load_catalog
from commtrace.hardware.cluster import cluster_of
from commtrace.replay.collectives import collective_cost, placement_alone
from commtrace.trace.operations import Op, bus_factor
from commtrace.trace.vocabulary import facts_from

MIB, GIB = 2**20, 2**30


def cluster(calibration=None, **facts):
    return cluster_of(facts_from(facts), load_catalog(), calibration)


def cost_alone(op, size_bytes, gpus, **facts):
    target = cluster(**facts)
    return collective_cost(target, Op(op), size_bytes, placement_alone(range(gpus), target))


def busbw_gb_per_s(op, size_bytes, gpus, **facts):
    return size_bytes * bus_factor(Op(op), gpus) / cost_alone(op, size_bytes, gpus, **facts).time_s / 1e9

from commtrace.api._collective import CollectiveTime, CollectiveTimes
from commtrace.cli.terminal import print_heading, print_list, print_table
from commtrace.runtime.units import UNKNOWN, format_bandwidth, format_bytes, format_seconds


def show_collective(times: CollectiveTimes) -> None:
    print_heading(_title(times))
    print_table(["size", "time", "algbw", "busbw", "<algorithm", "<limited by"], map(_cells, times.results))
    print_list("Assumptions", times.assumptions)


def _title(times: CollectiveTimes) -> str:
    cluster = times.cluster
    parts = [f"{times.op} over {times.gpus} x {cluster['gpu'] or 'rank'}"]
    parts.append("one node" if times.nodes == 1 else f"{times.nodes} nodes")
    if times.nodes > 1:
        parts.append(f"{cluster['fabric']} at {cluster['node_gbps']:g} Gb/s per node")
    return ", ".join([*parts, *(["calibrated"] if times.calibrated else [])])


def _cells(result: CollectiveTime) -> list[str]:
    mostly_latency = result.latency_s > result.time_s / 2
    return [
        format_bytes(result.size_bytes),
        format_seconds(result.time_s),
        format_bandwidth(result.algbw_bytes_per_s),
        format_bandwidth(result.busbw_bytes_per_s),
        ", ".join(filter(None, (result.algorithm, result.protocol))),
        f"{result.link} {'latency' if mostly_latency else 'bandwidth'}" if result.link else UNKNOWN,
    ]

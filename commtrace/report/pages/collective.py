from commtrace.replay.collectives.results import CollectiveTime, CollectiveTimes
from commtrace.report.document import PREDICTED, Document, Notes, Row, Table, number, section
from commtrace.runtime.units import format_bandwidth, format_bytes, format_seconds
from commtrace.runtime.words import counted, joined


def lay_out(times: CollectiveTimes) -> Document:
    cluster, largest = times.cluster, max(times.results, key=lambda result: result.size_bytes)
    network = times.nodes > 1 and f"{cluster['fabric']} at {cluster['node_gbps']:g} Gb/s per node"
    where = joined(
        (
            f"{times.gpus} x {cluster['gpu'] or 'rank'}",
            counted(times.nodes, "node"),
            network,
            times.calibrated and "calibrated",
        )
    )
    table = Table(["size", "time", "algbw", "busbw", "<algorithm", "<limited by"], list(map(_cells, times.results)))
    return Document(
        command="collective",
        title=f"{times.op} over {where}",
        answer=[
            f"{times.op} of {format_bytes(largest.size_bytes)} takes {format_seconds(largest.time_s)} over {where}."
        ],
        sections=[section("By size", table, tag=PREDICTED), section("Assumptions", Notes(times.assumptions))],
        warnings=times.warnings,
    )


def _cells(result: CollectiveTime) -> Row:
    bandwidth = "PCIe" if result.capped_by_pcie else f"{result.link} bandwidth"
    return [
        number(result.size_bytes, format_bytes),
        number(result.time_s, format_seconds),
        *(number(rate, format_bandwidth) for rate in (result.algbw_bytes_per_s, result.busbw_bytes_per_s)),
        joined((result.algorithm, result.protocol)),
        (f"{result.link} latency" if result.latency_s > result.time_s / 2 else bandwidth) if result.link else "",
    ]

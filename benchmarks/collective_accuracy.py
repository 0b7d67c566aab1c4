"""The errors of the collective model: pooled, by the source that is left out, and after a calibration.

python benchmarks/collective_accuracy.py [pooled] [left-out] [calibrated]
"""

import functools
import itertools
import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from collective_sweeps import KINDS, Sweep, error_cells, read_sweeps
from fit_collectives import fit

from commtrace.replay.collectives.constants import Constants, fitted_constants, tuning_of
from commtrace.replay.collectives.fitting import LARGE_BYTES, Sample, calibrated, ratios_of
from commtrace.trace.operations import bus_factor

# By series: the GPU counts on which a calibration is fitted. It then predicts the series' other counts.
FITTED_GPUS = {
    "alps": [(4, 8, 64, 512, 2048), (4, 16, 128, 1024), (4, 8, 16, 64), (4, 64, 512), (8, 64, 512, 1024, 2048)],
    "xxrjun": [(8, 80), (4, 40), (8, 10), (4, 10, 40)],
    "polaris": [(8, 32), (32, 1024)],
}


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("\n| " + " | ".join(columns) + " |\n|---" + "|--:" * (len(columns) - 1) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)


def scored(sweeps: Iterable[Sweep], constants: Constants) -> list[tuple[Sweep, list[float]]]:
    return [(sweep, sweep.ratios(tuning_of(sweep.cluster, constants))) for sweep in sweeps]


def textbook_ratios(sweep: Sweep) -> list[float]:
    """A ring over the slower link at its sheet rate."""
    rate = sweep.cluster.scale_up_bytes_per_s
    if sweep.placement.nodes > 1:
        rate = min(rate, sweep.cluster.domain_bytes_per_s)
    s_per_byte = bus_factor(sweep.op, sweep.placement.ranks) / rate
    return [size * s_per_byte / time_s for size, time_s in zip(sweep.sizes_bytes, sweep.times_s, strict=True)]


@functools.cache
def constants_without(source: str) -> Constants:
    return msgspec.convert(fit([sweep for sweep in read_sweeps() if sweep.source != source]), Constants)


def pooled(sweeps: list[Sweep]) -> None:
    unseen = [each for sweep in sweeps for each in scored([sweep], constants_without(sweep.source))]
    rows = [
        ["textbook ring", *error_cells((sweep, textbook_ratios(sweep)) for sweep in sweeps)],
        ["fitted", *error_cells(scored(sweeps, fitted_constants()))],
        ["source left out", *error_cells(unseen)],
    ]
    print_table(["model", *KINDS], rows)


def left_out(sweeps: list[Sweep]) -> None:
    rows = []
    for source in dict.fromkeys(sweep.source for sweep in sweeps):
        own = scored((sweep for sweep in sweeps if sweep.source == source), constants_without(source))
        rows.append([source, str(sum(len(ratios) for _, ratios in own)), *error_cells(own)])
    print_table(["source left out", "points", *KINDS], rows)


def samples_of(sweep: Sweep, gpus_per_node: int) -> list[Sample]:
    """On nodes of `gpus_per_node`, of whose NICs a sweep on fewer GPUs uses its share."""
    placement = sweep.placement._replace(nic_share=sweep.cluster.gpus_per_node / gpus_per_node)
    return [Sample(sweep.op, placement, *point) for point in zip(sweep.sizes_bytes, sweep.times_s, strict=True)]


def held_out_errors(sweeps: list[Sweep], fitted_gpus: Sequence[int], constants: Constants) -> list[list[float]]:
    """On the other GPU counts, from 16 MiB up: without a calibration, and with one."""
    cluster = max(sweeps, key=lambda sweep: sweep.placement.ranks).cluster
    samples = [sample for sweep in sweeps for sample in samples_of(sweep, cluster.gpus_per_node)]
    fitted = calibrated(cluster, [one for one in samples if one.placement.ranks in fitted_gpus], constants)
    others = [one for one in samples if one.placement.ranks not in fitted_gpus and one.size_bytes >= LARGE_BYTES]
    return [[abs(ratio - 1) for ratio in ratios_of(target, others, constants)] for target in (cluster, fitted)]


def calibration_row(sweeps: list[Sweep], choices: Sequence[Sequence[int]]) -> list[str]:
    """A user's cluster is not among those behind the shipped constants, hence a second pair without its source."""
    cells = []
    for constants in (fitted_constants(), constants_without(sweeps[0].source)):
        pairs = [held_out_errors(sweeps, gpus, constants) for gpus in choices]
        before, after = (statistics.median(itertools.chain(*errors)) for errors in zip(*pairs, strict=True))
        cells.append(f"{100 * before:.1f} to {100 * after:.1f}")
    return cells


def calibration_rows(name: str, sweeps: list[Sweep]) -> Iterator[list[str]]:
    counts = sorted({sweep.placement.ranks for sweep in sweeps})
    for gpus in FITTED_GPUS[name]:
        others = [count for count in counts if count not in gpus]
        yield [name, *(", ".join(map(str, side)) for side in (gpus, others)), *calibration_row(sweeps, [gpus])]
    all_but_one = list(itertools.combinations(counts, len(counts) - 1))
    yield [name, "all but one", "each in turn", *calibration_row(sweeps, all_but_one)]


def calibration(sweeps: list[Sweep]) -> None:
    by_name = {name: [sweep for sweep in sweeps if sweep.name.startswith(name)] for name in FITTED_GPUS}
    print_table(
        ["series", "fitted on GPUs", "predicts", "from the shipped constants", "from constants without the series"],
        (row for name, own in by_name.items() for row in calibration_rows(name, own)),
    )


PARTS = {"pooled": pooled, "left-out": left_out, "calibrated": calibration}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part](read_sweeps())

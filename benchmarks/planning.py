"""How fast `plan` is, whether it picks the layout that really is fastest, and how near its search comes to the best.

python benchmarks/planning.py [speed] [picks] [search] [--log LOG GPU]...
"""

import csv
import os
import statistics
import tempfile
import time
from pathlib import Path

import click

from commtrace import api
from commtrace.planning.prune.rules import SLOWER
from commtrace.trace.facts import FACT_NAMES

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_logs" / "megatron"
LLAMA_70B = SAMPLES / "synthetic_llama70b_256gpu.log"
SAMPLE_LOGS = (
    (LLAMA_70B, "a100"),
    (SAMPLES / "synthetic_gpt18b_2021_64gpu.log", "a100"),
    (SAMPLES / "synthetic_mixtral_64gpu.log", "h100"),
)
LAYOUT = ("gpus", "tp", "pp", "vpp", "micro_batch", "recompute")
CALCULON_PER_CPU_S = "47 to 72"  # Measured on another day; it is not a dependency.
TARGET_PER_CPU_S, TARGET_DEEPSEEK_S, TARGET_REGRET, TARGET_GAP = 2500, 30, 0.08, 0.02
TARGET_NETWORKS_S = 10
SEARCH_SHARE, SEEDS = 0.1, 11


def speed() -> bool:
    """The whole call counts: pruning, replays, billing and the answer. One process, so that all its time is seen."""
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    trace = api.load(LLAMA_70B, assume={"gpu": "a100"})
    api.replay(trace)  # Loads the kernels.
    started_s = time.process_time()
    effort = api.plan(trace, steps=10_000).effort
    cpu_s = time.process_time() - started_s
    del os.environ["LOKY_MAX_CPU_COUNT"]
    evaluated = effort.trials + effort.pruned[SLOWER]  # Not those that a rule or their memory turns down.
    print(f"70B plan: of {effort.candidates:,} candidates, {evaluated:,} bounded and {effort.trials:,} replayed")
    print(f"  {evaluated / cpu_s:,.0f} per CPU second, in {cpu_s:.1f} CPU s (Calculon: {CALCULON_PER_CPU_S})")
    started_s = time.monotonic()
    effort = api.plan(space={"model": "deepseek-v3"}, tokens="2T").effort
    wall_s = time.monotonic() - started_s
    print(f"DeepSeek-V3 on every GPU type: {effort.trials:,} replays, exact: {effort.exact}, {wall_s:.0f} s")
    return evaluated / cpu_s >= TARGET_PER_CPU_S and wall_s < TARGET_DEEPSEEK_S


def networks() -> bool:
    lists = {"node_gbps": "200..5000:200", "oversubscription": "1,2,3,4", "topology": "clos,rail-only"}
    started_s = time.monotonic()
    answer = api.network(LLAMA_70B, {"gpu": "h100", "gpus": 16_384} | lists, assume={"gpu": "a100"})
    wall_s = time.monotonic() - started_s
    print(f"{len(answer.designs)} network designs for 16,384 GPUs: {wall_s:.1f} s")
    return wall_s < TARGET_NETWORKS_S


def measured_families() -> dict[str, list[dict[str, str]]]:
    families: dict[str, list[dict[str, str]]] = {}
    with (ROOT / "benchmarks" / "measurements" / "runs.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["run"].startswith("vtrain-multi"):
                facts = {name: value for name, value in row.items() if name in FACT_NAMES and value}
                families.setdefault(row["run"].partition("/")[0], []).append(facts)
    return families


def regrets(runs: list[dict[str, str]], folder: Path) -> list[float]:
    """For each run as the only one recorded: how much slower than the fastest the picked layout was measured to be."""
    layouts = [tuple(run[name] for name in LAYOUT) for run in runs]
    step_s = dict(zip(layouts, (float(run["step_s"]) for run in runs), strict=True))
    shortlist, description = folder / "shortlist.csv", folder / "run.toml"
    shortlist.write_text("".join(",".join(row) + "\n" for row in (LAYOUT, *layouts)))
    found = []
    for run in runs:
        description.write_text("".join(f'{name} = "{value}"\n' for name, value in run.items()))
        best = api.plan(description, shortlist=shortlist, objective="time").best
        found.append(step_s[tuple(str(best.settings[name]) for name in LAYOUT)] / min(step_s.values()) - 1)
    return found


def picks() -> bool:
    print(f"{'family':22} layouts  median   worst  a random pick")
    medians = []
    with tempfile.TemporaryDirectory() as folder:
        for name, runs in measured_families().items():
            found, times_s = regrets(runs, Path(folder)), [float(run["step_s"]) for run in runs]
            medians.append(statistics.median(found))
            at_random = statistics.median(times_s) / min(times_s) - 1
            print(f"{name:22} {len(runs):7} {medians[-1]:7.1%} {max(found):7.1%} {at_random:14.1%}")
    return max(medians) <= TARGET_REGRET


def search(logs: tuple[tuple[Path, str], ...]) -> bool:
    """The searches read their trials from the history of the exhaustive run, which changes nothing but the time."""
    print(f"{'log':44}  plans  trials  median   worst  random sampling")
    medians = []
    for log, gpu in logs:
        with tempfile.TemporaryDirectory() as folder:
            trace, question = api.load(log, assume={"gpu": gpu}), {"steps": 10_000, "history": Path(folder) / "h.csv"}
            whole = api.plan(trace, trials=10**6, **question)
            trials, gaps = int(whole.effort.trials * SEARCH_SHARE), {}
            for optimiser in (None, "random"):
                found = (api.plan(trace, trials=trials, seed=n, optimiser=optimiser, **question) for n in range(SEEDS))
                optimum, *bests = (min(map(whole.goal.fitness, answer.plans)) for answer in (whole, *found))
                gaps[optimiser] = [best / optimum - 1 for best in bests]
        medians.append(statistics.median(gaps[None]))
        figures = f"{medians[-1]:7.1%} {max(gaps[None]):7.1%} {statistics.median(gaps['random']):16.1%}"
        print(f"{log.name[:44]:44} {whole.effort.trials:6,} {trials:7,} {figures}")
    return max(medians) <= TARGET_GAP


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["speed", "networks", "picks", "search"]))
@click.option("--log", "logs", multiple=True, type=(Path, str), help="A log and its GPU, in place of the samples.")
def main(parts: tuple[str, ...], logs: tuple[tuple[Path, str], ...]) -> None:
    runs = {"speed": speed, "networks": networks, "picks": picks, "search": lambda: search(logs or SAMPLE_LOGS)}
    if missed := [name for name in parts or runs if not runs[name]()]:
        raise SystemExit(f"short of the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()

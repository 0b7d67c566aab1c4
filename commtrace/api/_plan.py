from pathlib import Path
from typing import Any

from commtrace.api._hardware import CatalogSource, hardware
from commtrace.api._load import Assume, Inputs, load
from commtrace.hardware.cluster_file import ClusterFile, read_cluster_file
from commtrace.planning.answer import Answer
from commtrace.planning.conclude import answer_of
from commtrace.planning.planner import Planner
from commtrace.planning.question import question_of
from commtrace.planning.runner import Subject


def plan(
    inputs: Inputs,
    *,
    file: str | Path | None = None,
    history: str | Path | None = None,
    save_space: str | Path | None = None,
    assume: Assume = (),
    cluster: str | Path | None = None,
    catalog: CatalogSource = None,
    output: str | Path | None = None,
    dask: str | None = None,
    **options: Any,
) -> Answer:
    """The best hardware and layout for an amount of work, under a deadline or a budget.

    `options` are the keys of a plan file, and go over those of `file`, as in
    `plan(log, tokens="300B", deadline="14d", space={"gpu": ["a100", "h100"], "gpus": "64..512"})`.
    `history` is a CSV of trials to write and resume from. `save_space` is a file for `search_bench`.
    `output` is an HTML file in which to draw the answer.
    Raises InputError, naming the nearest miss, if no plan is feasible.
    """
    known = hardware(catalog)
    question = question_of(options, Path(file) if file else None, known)
    trace = load(inputs, assume=assume, catalog=known, dask=dask)
    on_offer = read_cluster_file(Path(cluster)) if cluster else ClusterFile()
    planner = Planner(Subject(trace, known, on_offer, question.uneven_batches), question)
    effort = planner.explore(Path(history) if history else None, dask, to_save=bool(save_space))
    answer = answer_of(planner, effort)
    if save_space:
        planner.save_space(Path(save_space), effort)
    if output:
        from commtrace.report.pages.plan import plan_page
        from commtrace.report.render import write_page

        write_page(plan_page(answer), output)
    return answer

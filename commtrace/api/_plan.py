from pathlib import Path
from typing import Any

import msgspec

from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._job import load_job
from commtrace.api._load import Assume, Inputs, Patterns
from commtrace.api._sharing import Sharing
from commtrace.hardware.cluster_file import ClusterFile, read_cluster_file
from commtrace.planning.evaluate.runner import Subject
from commtrace.planning.planner import Planner
from commtrace.planning.question import question_of
from commtrace.planning.rank.answer import answer_of
from commtrace.planning.results import Answer
from commtrace.runtime.garbage import rare_collections
from commtrace.runtime.values import parse_path
from commtrace.search.cache import SAVED_SPACE


def plan(
    inputs: Inputs = (),
    *,
    file: str | Path | None = None,
    history: str | Path | None = None,
    save_space: str | Path | None = None,
    assume: Assume = (),
    run: int | None = None,
    comm_kernels: Patterns = (),
    dask: str | None = None,
    cluster: str | Path | None = None,
    catalog: CatalogSource = None,
    prices: Prices = None,
    output: str | Path | None = None,
    anonymize: bool = False,
    **options: Any,
) -> Answer:
    """The best hardware and layout for an amount of work, under a deadline or a budget.

    `options` are the keys of a plan file, and go over those of `file`, as in
    `plan(log, tokens="300B", deadline="14d", space={"gpu": ["a100", "h100"], "gpus": "64..512"})`.
    Without `inputs`, `space={"model": NAME}` will do.
    `history` is a CSV of trials to write and resume from. `save_space` is a file for `search_bench`.
    `output` is an HTML file in which to draw the answer.
    Raises InputError, naming the nearest miss, if no plan is feasible.
    """
    known = hardware(catalog, prices=prices)
    question = question_of(options, parse_path(file) if file else None, known)
    trace, rest = load_job(inputs, question.space, assume, run=run, comm_kernels=comm_kernels, catalog=known, dask=dask)
    question = msgspec.structs.replace(question, space=rest)
    sharing = Sharing(anonymize, [trace], [cluster, catalog, file, question.shortlist, history])
    page = sharing.output(output) if output else None
    space = sharing.output(save_space, SAVED_SPACE) if save_space else None
    on_offer = read_cluster_file(cluster) if cluster else ClusterFile()
    subject = Subject(sharing.trace(trace) if anonymize else trace, known, on_offer, question.uneven_batches)
    planner = Planner(subject, question)
    with rare_collections():
        effort = planner.explore(parse_path(history) if history else None, dask, to_save=bool(space))
        answer = answer_of(planner, effort)
    if space:
        planner.save_space(space, effort)
    if page:
        sharing.draw(answer, page)
    return sharing.result(answer)

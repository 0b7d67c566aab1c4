import itertools
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from commtrace.api._sharing import Sharing
from commtrace.runtime.errors import InputError, UsageError
from commtrace.runtime.executor import Executor, executor_for
from commtrace.runtime.progress import progress
from commtrace.runtime.values import one_or_many, parse_count, parse_path, parse_whole, plain
from commtrace.search.cache import Cache, read_cache
from commtrace.search.competition import win_matrix
from commtrace.search.optimisers import Optimiser, find_optimiser, usual_optimisers
from commtrace.search.results import Benchmark, BenchResult, BenchSpace, SweptSetting
from commtrace.search.trials import Outcome, Rules, Trial, run_trial

_USUAL_BUDGETS = (25, 50, 100, 200, 400)
# A few seconds of work, which repays starting a process.
_EVALUATIONS_PER_WORKER = 100_000

Entry = tuple[str, int]  # An algorithm as the user named it, and a budget.


def search_bench(
    caches: str | Path | Iterable[str | Path],
    *,
    algorithms: Iterable[str] = (),
    budgets: int | Iterable[int | str] = (),
    runs: int = 20,
    seed: int = 0,
    stochastic: bool = False,
    free_infeasible: bool = False,
    sweep: bool = False,
    output: str | Path | None = None,
    anonymize: bool = False,
    dask: str | None = None,
) -> Benchmark:
    """Compares optimisers on fully evaluated spaces.

    With `stochastic`, each call draws one of a point's samples. With `free_infeasible`, points absent from the cache
    cost no budget, as in `plan`. With `sweep`, each algorithm competes with its best settings for each budget.
    `output` is an HTML file in which to draw the result.
    """
    named = one_or_many(algorithms)
    optimisers = {str(one): one for one in map(find_optimiser, named or usual_optimisers(stochastic))}
    steps = sorted(set(map(parse_count, one_or_many(budgets)))) or list(_USUAL_BUDGETS)
    runs, seed = parse_whole(runs), plain(seed)
    if runs < 1 or steps[0] < 1:
        raise UsageError("runs and budgets must be 1 or more")
    stored = _read_caches(one_or_many(caches), stochastic)
    sharing = Sharing(anonymize, files=[cache.path for cache in stored])
    page = sharing.output(output) if output else None
    rules = Rules(runs, seed, stochastic, free_infeasible)
    entrants = {(name, budget): optimiser for name, optimiser in optimisers.items() for budget in steps}
    swept: list[SweptSetting] = []
    evaluations = len(stored) * runs * sum(steps) * sum(len(o.variants()) if sweep else 1 for o in optimisers.values())
    with executor_for(dask, workers=evaluations // _EVALUATIONS_PER_WORKER) as executor:
        if sweep:
            swept = _sweep(executor, stored, entrants, rules)
            entrants |= {(row.algorithm, row.budget): find_optimiser(row.variant) for row in swept if row.best}
        keys = list(itertools.product(range(len(stored)), optimisers, steps))
        trials = [Trial(stored[at], entrants[name, budget], budget, rules) for at, name, budget in keys]
        outcomes = dict(zip(keys, _run_trials(executor, trials, "Comparing"), strict=True))
    contests = [
        [[outcomes[at, name, budget].fractions for name in optimisers] for at in range(len(stored))] for budget in steps
    ]
    benchmark = Benchmark(
        spaces=[BenchSpace(str(one.path), one.objective, one.space.size, one.valid, one.optimum) for one in stored],
        algorithms=list(optimisers),
        budgets=steps,
        runs=runs,
        seed=seed,
        stochastic=stochastic,
        free_infeasible=free_infeasible,
        results=[_result(key[1], trial, outcomes[key]) for key, trial in zip(keys, trials, strict=True)],
        contests=len(stored) * len(steps),
        wins=win_matrix(list(itertools.chain(*contests)), len(optimisers)),
        wins_by_budget=[win_matrix(at_budget, len(optimisers)) for at_budget in contests],
        sweep=swept,
        warnings=_warnings(stored, rules, len(optimisers)),
    )
    benchmark = sharing.result(benchmark)
    if page:
        sharing.draw(benchmark, page)
    return benchmark


def _read_caches(paths: Iterable[str | Path], stochastic: bool) -> list[Cache]:
    caches = [read_cache(path) for path in dict.fromkeys(map(parse_path, paths))]
    if not caches:
        raise UsageError("no cache was given; name at least one")
    for cache in caches:
        if stochastic and not cache.samples:
            raise InputError(f"{cache.path}: no entry has `times` to draw from; leave out --stochastic")
    return caches


def _run_trials(executor: Executor, trials: Sequence[Trial], description: str) -> list[Outcome]:
    outcomes = []
    with progress(description, sum(trial.budget for trial in trials)) as advance:
        for trial, outcome in zip(trials, executor.map(run_trial, trials), strict=True):
            outcomes.append(outcome)
            advance(trial.budget)
    return outcomes


def _sweep(
    executor: Executor, caches: list[Cache], entrants: dict[Entry, Optimiser], rules: Rules
) -> list[SweptSetting]:
    """The winner here owes part of its score to luck, so the comparison measures it again with other seeds."""
    trials = [
        Trial(cache, variant, budget, rules, purpose="sweep")
        for (_, budget), optimiser in entrants.items()
        for variant in optimiser.variants()
        for cache in caches
    ]
    outcomes = iter(_run_trials(executor, trials, "Sweeping settings"))
    rows = []
    for (name, budget), optimiser in entrants.items():
        scores = {
            str(variant): statistics.fmean(next(outcomes).mean_fraction for _ in caches)
            for variant in optimiser.variants()
        }
        best = max(scores, key=scores.__getitem__)
        rows += [SweptSetting(name, budget, variant, score, variant == best) for variant, score in scores.items()]
    return rows


def _result(name: str, trial: Trial, outcome: Outcome) -> BenchResult:
    fractions = outcome.fractions
    return BenchResult(
        cache=str(trial.cache.path),
        algorithm=name,
        budget=trial.budget,
        mean_fraction=outcome.mean_fraction,
        std_fraction=statistics.stdev(fractions) if len(fractions) > 1 else None,
        median_fraction=statistics.median(fractions),
        success_rate=fractions.count(1.0) / len(fractions),
        mean_evaluations=statistics.fmean(outcome.evaluations),
        settings=trial.optimiser.settings(trial.budget),
    )


def _warnings(caches: list[Cache], rules: Rules, algorithms: int) -> list[str]:
    warnings = [
        f"{cache.path}: over 90% of the points are absent, and each costs budget here. "
        "--free-infeasible counts as `plan` does."
        for cache in caches
        if len(cache.fitness) < 0.1 * cache.space.size and not rules.free_infeasible
    ]
    if rules.runs < 2 and algorithms > 1:
        warnings.append("One run cannot show that a difference is real, so there are no wins; raise --runs.")
    return warnings

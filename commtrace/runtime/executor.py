"""One way to run independent tasks: in this process, in local processes, or on a Dask cluster."""

import contextlib
import dataclasses
import itertools
import logging
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

from commtrace.runtime.errors import InputError, UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECT_TIMEOUT_S = 3
_WORKER_TIMEOUT_S = 60
_TASKS_AHEAD_PER_WORKER = 3


class Executor(Protocol):
    """Runs a picklable function over picklable items."""

    @property
    def workers(self) -> int: ...

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The results in the order of `items`, each as soon as it and those before it are done."""
        ...


class InProcess:
    """For work too small to repay starting a process."""

    workers = 1

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return map(function, items)


@dataclasses.dataclass(frozen=True)
class _Pool:
    submit: Callable[..., Any]  # Gives a future.
    workers: int

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Submits only a few tasks ahead, so that stopping early wastes little and results do not pile up."""
        futures = (self.submit(function, item) for item in items)
        pending = deque(itertools.islice(futures, self.workers * _TASKS_AHEAD_PER_WORKER))
        try:
            while pending:
                result = pending.popleft().result()
                pending.extend(itertools.islice(futures, 1))
                yield result
        finally:
            for future in pending:
                future.cancel()


def executor_for(dask: str | None, parallel: bool) -> contextlib.AbstractContextManager[Executor]:
    """The Dask cluster at that address if one is given, else local processes if the work is worth it."""
    if dask:
        return _on_dask(dask)
    return _on_local_processes() if parallel else contextlib.nullcontext(InProcess())


def _leave_interrupts_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextlib.contextmanager
def _on_local_processes() -> Iterator[Executor]:
    # Unlike the standard pool, loky starts clean processes without running the caller's main script again.
    import loky

    workers = loky.cpu_count()
    if workers == 1:
        yield InProcess()
        return
    environment = {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    pool = loky.ProcessPoolExecutor(workers, initializer=_leave_interrupts_to_the_parent, env=environment)
    try:
        yield _Pool(pool.submit, workers)
    except loky.BrokenProcessPool as error:
        raise InputError("a worker process died, most likely out of memory; set LOKY_MAX_CPU_COUNT=1") from error
    finally:
        pool.shutdown(kill_workers=True)


@contextlib.contextmanager
def _on_dask(address: str) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError as error:
        raise UsageError("--dask needs Dask; install it with: pip install 'commtrace[cluster]'") from error
    logging.getLogger("distributed").setLevel(logging.ERROR)
    try:
        client: Any = distributed.Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}; check the address, as in tcp://HOST:8786") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_S)
        except TimeoutError as error:
            raise InputError(f"the Dask cluster at {address} has no workers; start some") from error

        def submit(function: Callable[[Item], Result], item: Item) -> Any:
            return client.submit(function, item, pure=False)

        try:
            yield _Pool(submit, max(1, sum(client.nthreads().values())))
        except distributed.KilledWorker as error:
            raise InputError(f"one task killed several workers at {address}; give them more memory") from error

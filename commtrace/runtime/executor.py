"""One way to run independent tasks: in this process, on threads, in local processes, or on a Dask cluster."""

import contextlib
import dataclasses
import itertools
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from commtrace.runtime.errors import InputError, UsageError
from commtrace.runtime.threads import thread_settings

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECT_TIMEOUT_S = 3
_WORKER_TIMEOUT_S = 60
_TASKS_AHEAD_PER_WORKER = 2
_PARENT_POLL_S = 0.25
# A worker has about eight threads, each of which counts against `ulimit -u`, as do the user's other programs.
_PROCESS_LIMIT_PER_WORKER = 32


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


def executor_for(dask: str | None, workers: int) -> contextlib.AbstractContextManager[Executor]:
    """The Dask cluster at that address if one is given, else up to as many local processes as the work repays."""
    if dask:
        return _on_dask(dask)
    workers = min(workers, _most_workers()) if workers > 1 else 1
    return _on_local_processes(workers) if workers > 1 else contextlib.nullcontext(InProcess())


@contextlib.contextmanager
def on_threads(threads: int) -> Iterator[Executor]:
    """For work that lets go of Python's lock."""
    if threads <= 1:
        yield InProcess()
        return
    with ThreadPoolExecutor(threads) as pool:
        yield _Pool(pool.submit, threads)


def _most_workers() -> int:
    import loky

    if multiprocessing.current_process().daemon:  # A worker of the caller's own pool, which may have no children.
        return 1
    limit = os.sysconf("SC_CHILD_MAX") if hasattr(os, "sysconf") else -1
    cores: int = loky.cpu_count()
    return cores if limit < 0 else min(cores, limit // _PROCESS_LIMIT_PER_WORKER)


def _serve(parent: int) -> None:
    """A worker leaves interrupts to its parent, and ends with it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_POLL_S)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def _on_local_processes(workers: int) -> Iterator[Executor]:
    # Unlike the standard pool, loky starts clean processes without running the caller's main script again.
    import loky

    pool = loky.ProcessPoolExecutor(workers, initializer=_serve, initargs=(os.getpid(),), env=thread_settings(1))
    try:
        yield _Pool(pool.submit, workers)
    except loky.BrokenProcessPool as error:
        raise InputError("a worker process died, most likely out of memory; set LOKY_MAX_CPU_COUNT=1") from error
    finally:
        pool.shutdown(kill_workers=True)


@contextlib.contextmanager
def _on_dask(address: str) -> Iterator[Executor]:
    import importlib.metadata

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
            threads = sum(client.nthreads().values())
            client.run_on_scheduler(importlib.metadata.version, "commtrace")  # It unpickles every task.
            client.run(importlib.metadata.version, "commtrace")
            yield _Pool(submit, max(1, threads))
        except importlib.metadata.PackageNotFoundError as error:
            raise InputError(
                f"the Dask cluster at {address} lacks commtrace; install it on the scheduler and on every worker"
            ) from error
        except distributed.KilledWorker as error:
            raise InputError(f"one task killed several workers at {address}; give them more memory") from error
        except Exception as error:
            if isinstance(error, CancelledError | distributed.comm.core.CommClosedError) or client.status != "running":
                raise InputError(f"the Dask scheduler at {address} stopped; start it, and try again") from error
            raise

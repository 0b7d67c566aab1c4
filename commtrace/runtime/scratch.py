"""Temporary folders that go away however the process ends."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from commtrace.runtime.errors import InputError

# `read` returns when its pipe closes, which the kernel does even for a process that it kills.
_REMOVE_WHEN_ORPHANED = 'read _; rm -rf -- "$0"'


@contextlib.contextmanager
def temporary_folder(parent: Path | str | None, prefix: str) -> Iterator[Path]:
    """Only its owner can look inside."""
    with contextlib.ExitStack() as stack:
        folder = tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True)
        stack.enter_context(folder)
        if os.name == "posix":
            with contextlib.suppress(OSError):
                command = ["/bin/sh", "-c", _REMOVE_WHEN_ORPHANED, folder.name]
                quiet = subprocess.DEVNULL
                stack.enter_context(
                    subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
                )
        yield Path(folder.name).absolute()


@contextlib.contextmanager
def scratch_folder(shared: bool = False) -> Iterator[Path]:
    """For what a command needs only while it runs. Other machines see no TMPDIR, but most see the working folder."""
    parent = os.environ.get("COMMTRACE_SCRATCH") or ("." if shared else None)
    with contextlib.ExitStack() as stack:
        with using_scratch(parent or "TMPDIR"):
            folder = stack.enter_context(temporary_folder(parent, ".commtrace-"))
        yield folder


@contextlib.contextmanager
def using_scratch(where: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot write temporary files in {where} ({error.strerror or error}); "
            "set COMMTRACE_SCRATCH to a folder with room"
        ) from error

import gc
import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from commtrace.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck), database=None
)
settings.load_profile("seeded")
# Each full collection walks all that Numba, SciPy and plotly have imported.
gc.set_threshold(100_000)


class Commtrace:
    """Runs the command line in this process. A crash fails the test with its traceback."""

    def run(self, *args, input=None):
        return CliRunner().invoke(main, [str(arg) for arg in args], input=input, catch_exceptions=False)

    def text(self, *args):
        result = self.run(*args)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    def json(self, *args):
        return json.loads(self.text(*args, "--json"))

    def error(self, *args, status=1):
        """The one line with which the command refuses."""
        result = self.run(*args)
        assert result.exit_code == status, result.output
        assert result.stdout == ""
        assert len([line for line in result.stderr.splitlines() if not line.startswith("Compiling")]) == 1
        return result.stderr


@pytest.fixture(scope="session")
def cli():
    return Commtrace()


@pytest.fixture(scope="session")
def samples():
    return Path(__file__).parent.parent / "sample_logs"


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a new file, and gives its path."""

    def write(content, name="input.log"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write

import pytest
import tomli_w

from commtrace import api

# A 7B GPT on two nodes, at about half of the A100's peak.
RUN = {
    "gpu": "a100-sxm-80gb",
    "gpus": 16,
    "framework": "megatron-core",
    "layers": 32,
    "hidden": 4096,
    "heads": 32,
    "seq": 2048,
    "tp": 2,
    "pp": 2,
    "zero": 1,
    "micro_batch": 1,
    "global_batch": 64,
    "step_s": 2.6,
}
AS_RECORDED = {"gpu": "a100", "gpus": 16, "tp": 2, "pp": 2, "vpp": 1, "micro_batch": 1}


@pytest.fixture
def run(write):
    """Writes the description of RUN with some facts changed, or left out if None."""

    def run(name="run.toml", **changes):
        return write(tomli_w.dumps({key: value for key, value in (RUN | changes).items() if value is not None}), name)

    return run


@pytest.fixture
def plan(run):
    """Plans 1,000 steps on GPUs that never fail. Dimensions that `space` leaves out stay as recorded."""

    def plan(space=(), facts=(), **options):
        work = {} if "tokens" in options else {"steps": 1000}
        return api.plan(
            run(**dict(facts)), space=AS_RECORDED | dict(space), **{"failure_interval": 9e17} | work | options
        )

    return plan

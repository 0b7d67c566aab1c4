"""GPipe, 1F1B and Megatron's interleaved 1F1B (arXiv 2104.04473). They differ only in how many passes warm up."""

from functools import lru_cache
from itertools import chain

from commtrace.training.schedules import Pass, Pipeline, Schedule, Slot


def round_size(pp: int, micro_batches: int) -> int:
    """Micro-batches that go through one chunk before the next: pp, or the next size that divides the step."""
    return next((size for size in range(pp, micro_batches) if micro_batches % size == 0), micro_batches)


@lru_cache(maxsize=8)
def _passes(pipeline: Pipeline, kind: Pass) -> list[Slot]:
    size, forward = round_size(pipeline.pp, pipeline.micro_batches), kind in (Pass.FORWARD, Pass.PAIRED_FORWARD)
    chunks = range(pipeline.vpp)[:: 1 if forward else -1]
    rounds = range(0, pipeline.micro_batches, size)
    return [(kind, chunk, first + n) for first in rounds for chunk in chunks for n in range(size)]


def _alternating(pipeline: Pipeline, warm_up: int) -> list[Slot]:
    forwards, backwards = _passes(pipeline, Pass.FORWARD), _passes(pipeline, Pass.BACKWARD)
    kinds = (Pass.PAIRED_FORWARD, Pass.PAIRED_BACKWARD) if pipeline.pairs else (Pass.FORWARD, Pass.BACKWARD)
    steady = zip(_passes(pipeline, kinds[0])[warm_up:], _passes(pipeline, kinds[1]), strict=False)
    return [*forwards[:warm_up], *chain.from_iterable(steady), *backwards[max(0, len(forwards) - warm_up) :]]


def one_f_one_b(pipeline: Pipeline, stage: int) -> list[Slot]:
    """A pair's passes must be of two micro-batches, which takes one more in the warm-up."""
    later_stages = pipeline.pp - stage - 1
    interleaved = 2 * later_stages + (pipeline.vpp - 1) * round_size(pipeline.pp, pipeline.micro_batches)
    return _alternating(pipeline, (interleaved if pipeline.vpp > 1 else later_stages) + pipeline.pairs)


def gpipe(pipeline: Pipeline, stage: int) -> list[Slot]:
    return _alternating(pipeline, pipeline.micro_batches * pipeline.vpp)


def _objection(pipeline: Pipeline) -> str | None:
    if pipeline.pairs and pipeline.pp > 1 and pipeline.vpp == 1:
        return f"overlap_ep=true needs an interleaved pipeline, and pp={pipeline.pp} has vpp=1; raise vpp"
    return None


SCHEDULES = {"1f1b": Schedule(one_f_one_b, objection=_objection), "gpipe": Schedule(gpipe)}

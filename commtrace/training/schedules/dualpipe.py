"""DualPipe (arXiv 2412.19437), which feeds two copies of the model from both ends, and its half, DualPipeV."""

from commtrace.training.schedules import Order, Pass, Pipeline, Schedule, Slot, down_and_up


def _order(inward: int, outward: int, depth: int, stages: int, micro_batches: int) -> list[Slot]:
    """For a stage `depth` from the outside of `stages`. Its two chunks carry micro-batches inward and outward."""
    order, ahead = Order(), stages - depth - 1

    def pair(forward: int, backward: int, together: bool = True) -> None:
        order.add(Pass.PAIRED_FORWARD if together else Pass.FORWARD, forward)
        order.add(Pass.PAIRED_BACKWARD if together else Pass.BACKWARD, backward)

    for chunk in [inward] * 2 * ahead + [inward, outward] * (depth + 1):
        order.add(Pass.FORWARD, chunk)
    for _ in range(ahead):
        order.add(Pass.INPUT, outward)
        order.add_weight()
        order.add(Pass.FORWARD, outward)
    for n in range(micro_batches - 2 * stages + depth + 1):
        pair(inward, outward, together=bool(n or ahead))  # The innermost stage would wait for its first pair.
        pair(outward, inward)
    for _ in range(ahead):
        order.add(Pass.BACKWARD, outward)
        pair(outward, inward)
    for n, chunk in enumerate([outward, inward] * (depth + 1)):
        order.add(Pass.BACKWARD if n <= depth else Pass.INPUT, chunk)
    for _ in range(ahead):
        order.add_weight()
        order.add(Pass.INPUT, inward)
    return order.finished(micro_batches)


def dualpipe(pipeline: Pipeline, stage: int) -> list[Slot]:
    half = pipeline.pp // 2
    chunks, depth = ((0, 1), stage) if stage < half else ((1, 0), pipeline.pp - 1 - stage)
    return _order(*chunks, depth, half, pipeline.micro_batches // 2)


def dualpipe_v(pipeline: Pipeline, stage: int) -> list[Slot]:
    return _order(0, 1, stage, pipeline.pp, pipeline.micro_batches)


def _from_both_ends(pp: int, vpp: int) -> list[list[int]]:
    return [[*range(pp)], [*reversed(range(pp))]]


def _too_few(pipeline: Pipeline) -> str | None:
    if pipeline.micro_batches >= 2 * pipeline.pp:
        return None
    return (
        f"pipeline_schedule={pipeline.schedule} needs twice pp={pipeline.pp} micro-batches a step, and the batch gives "
        f"{pipeline.micro_batches}; raise global_batch, or lower micro_batch or pp"
    )


def _odd(pipeline: Pipeline) -> str | None:
    if pipeline.pp % 2 or pipeline.micro_batches % 2:
        counts = f"pp={pipeline.pp} and its {pipeline.micro_batches} micro-batches"
        return f"pipeline_schedule=dualpipe needs both {counts} to be even; change them, or use dualpipev"
    return _too_few(pipeline)


SCHEDULES = {
    "dualpipe": Schedule(dualpipe, _from_both_ends, vpp=2, objection=_odd),
    "dualpipev": Schedule(dualpipe_v, down_and_up, vpp=2, objection=_too_few),
}

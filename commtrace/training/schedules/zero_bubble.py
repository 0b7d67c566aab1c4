"""Schedules that put weight gradients off to fill the bubble (Qi et al., arXiv 2401.10241 and 2405.15362).

ZB-1p and ZB-2p are searched for each job; these are their hand-made forms, H1 and H2. All stages still meet for the
gradient norm, so ZB-2p idles while the pipeline fills.
"""

from functools import partial

from commtrace.training.schedules import Order, Pass, Pipeline, Schedule, Slot, down_and_up


def _hand_made(pipeline: Pipeline, stage: int, memory: int) -> list[Slot]:
    """`memory` is 1 or 2: about how many times the activations of 1F1B it may hold."""
    order = Order()
    for _ in range(memory * (pipeline.pp - stage - 1)):
        order.add(Pass.FORWARD)
    for _ in range(pipeline.micro_batches):
        order.add(Pass.FORWARD)
        order.add(Pass.INPUT)
        if len(order.put_off) > memory * stage:
            order.add_weight()
    return order.finished(pipeline.micro_batches)


def zbv(pipeline: Pipeline, stage: int) -> list[Slot]:
    """A micro-batch goes down the stages in their first chunks, and up again in their second."""
    pp, order, (down, up) = pipeline.pp, Order(), (0, 1)

    def backward(chunk: int) -> None:
        order.add(Pass.INPUT, chunk)
        order.add_weight()

    for chunk in [down] * (2 * (pp - stage) - 1) + [up, down] * stage:
        order.add(Pass.FORWARD, chunk)
    for _ in range(pp - stage):
        order.add(Pass.FORWARD, up)
        backward(up)
    for _ in range(max(2 * pp - 1, pipeline.micro_batches) - pp):
        order.add(Pass.FORWARD, down)
        backward(down)
        order.add(Pass.FORWARD, up)
        backward(up)
    for chunk in [down, up] * stage:
        order.add(Pass.INPUT, chunk)
    for _ in range(pp - stage):
        backward(down)
    return order.finished(pipeline.micro_batches)


SCHEDULES = {
    "zb-1p": Schedule(partial(_hand_made, memory=1), vpp=1),
    "zb-2p": Schedule(partial(_hand_made, memory=2), vpp=1),
    "zbv": Schedule(zbv, down_and_up, vpp=2),
}

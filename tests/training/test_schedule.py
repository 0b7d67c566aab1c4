from itertools import accumulate

import pytest

from commtrace.training.schedules import Pass, Pipeline, schedules

HELD = {Pass.FORWARD: 1, Pass.PAIRED_FORWARD: 1, Pass.INPUT: 0}


def order(pipeline, stage):
    """Such as F0 for the forward pass of micro-batch 0; a prime marks a stage's second chunk."""
    return " ".join(f"{kind.name[0]}{batch}" + "'" * chunk for kind, chunk, batch in pipeline.order(stage))


@pytest.mark.parametrize(
    ("pipeline", "stage", "expected"),
    [
        (Pipeline(3, 1, 4, "1f1b"), 0, "F0 F1 F2 B0 F3 B1 B2 B3"),
        (Pipeline(3, 1, 4, "1f1b"), 2, "F0 B0 F1 B1 F2 B2 F3 B3"),
        (Pipeline(3, 1, 3, "gpipe"), 2, "F0 F1 F2 B0 B1 B2"),
        (Pipeline(2, 2, 4, "1f1b"), 1, "F0 F1 F0' B0' F1' B1' F2 B0 F3 B1 F2' B2' F3' B3' B2 B3"),
        (Pipeline(2, 1, 3, "zb-1p"), 1, "F0 I0 F1 I1 W0 F2 I2 W1 W2"),
    ],
)
def test_stages_run_their_passes_in_order(pipeline, stage, expected):
    assert order(pipeline, stage) == expected


@pytest.mark.parametrize(
    ("schedule", "share", "activations"),
    [
        ("gpipe", 1, lambda p: 32),
        ("1f1b", 1, lambda p: p),
        ("zb-1p", 1, lambda p: p),
        ("zb-2p", 1, lambda p: 2 * p - 1),
        ("zbv", 1 / 2, lambda p: p),
        ("dualpipe", 1, lambda p: p + 1),
        ("dualpipev", 1 / 2, lambda p: p + 1 / 2),
    ],
)
@pytest.mark.parametrize("pp", [2, 4, 8])
def test_activations_are_their_closed_forms(schedule, share, activations, pp):
    """In micro-batches of 1/pp of the model, of which a chunk is `share`."""
    pipeline = Pipeline(pp, schedules()[schedule].vpp or 1, 32, schedule)
    held = (max(accumulate(HELD.get(slot[0], -1) for slot in pipeline.order(stage))) for stage in range(pp))
    assert max(held) * share == activations(pp)


def test_interleaving_holds_what_its_paper_says():
    held = max(accumulate(HELD.get(slot[0], -1) for slot in Pipeline(4, 8, 32).order(0)))
    assert held / 8 == 4 * (1 + (4 - 1) / (4 * 8))

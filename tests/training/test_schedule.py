import pytest

from commtrace.training.schedule import Pipeline, passes_of


def order(pipeline, stage):
    """Such as F0 for the forward pass of micro-batch 0; a prime marks a stage's second chunk."""
    rows = [row for row in zip(*passes_of(pipeline), strict=True) if row[0] % pipeline.pp == stage]
    return " ".join("FB"[int(backward)] + str(batch) + "'" * (chunk // pipeline.pp) for chunk, batch, backward in rows)


@pytest.mark.parametrize(
    ("pipeline", "stage", "expected"),
    [
        (Pipeline(3, 1, 4, "1f1b"), 0, "F0 F1 F2 B0 F3 B1 B2 B3"),
        (Pipeline(3, 1, 4, "1f1b"), 2, "F0 B0 F1 B1 F2 B2 F3 B3"),
        (Pipeline(3, 1, 3, "gpipe"), 2, "F0 F1 F2 B0 B1 B2"),
        (Pipeline(2, 2, 4, "1f1b"), 1, "F0 F1 F0' B0' F1' B1' F2 B0 F3 B1 F2' B2' F3' B3' B2 B3"),
    ],
)
def test_stages_run_their_passes_in_megatrons_order(pipeline, stage, expected):
    assert order(pipeline, stage) == expected


def test_the_first_stage_holds_a_micro_batch_per_stage():
    assert [Pipeline(4, 1, 32, "1f1b").in_flight(stage) for stage in range(4)] == [4, 3, 2, 1]
    assert Pipeline(4, 1, 32, "gpipe").in_flight(3) == 32

import pytest

from commtrace.runtime.errors import UsageError
from commtrace.trace.facts import Origin
from commtrace.trace.vocabulary import facts_from, facts_from_log


def test_typed_facts_get_their_own_types():
    typed = {
        "Micro-Batch": "4",
        "params": "7B",
        "bucket_bytes": "64MiB",
        "step_s": "250ms",
        "gated_mlp": "Yes",
        "zero": "0",
    }
    expected = {
        "micro_batch": 4,
        "params": 7 * 10**9,
        "bucket_bytes": 2**26,
        "step_s": 0.25,
        "gated_mlp": True,
        "zero": 0,
    }
    assert facts_from(typed).known() == expected


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("gpus", "0", "gpus must be a whole number from 1"),
        ("gpus", "2.5", "gpus must be a whole number"),
        ("gpus", True, "gpus must be a whole number"),
        ("zero", "4", "zero must be one of 0, 1, 2, 3"),
        ("node_gbps", "nan", "node_gbps must be a number above 0"),
        ("layer", "3", "did you mean layers"),
    ],
)
def test_a_wrong_fact_says_what_would_be_right(name, value, message):
    with pytest.raises(UsageError, match=message):
        facts_from({name: value})


def test_a_torn_value_in_a_log_stays_unknown():
    assert facts_from_log(Origin.MEASURED, tp="4", pp="0", layers="3x").known() == {"tp": 4}

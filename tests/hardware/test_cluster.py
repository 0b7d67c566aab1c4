from pathlib import Path

import pytest

from commtrace.hardware.catalog import load_catalog
from commtrace.hardware.cluster_file import read_cluster_file, write_cluster_file
from commtrace.runtime.errors import InputError
from commtrace.trace.vocabulary import facts_from
from tests.collectives.clusters import cluster

STORED = Path(__file__).parents[1] / "stored" / "cluster_v1.toml"


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"gpu": "h100"}, (8, "infiniband", 3200, "nccl")),
        ({"gpu": "h100", "gpus_per_node": 2}, (2, "infiniband", 800, "nccl")),
        ({"gpu": "h100", "fabric": "tcp"}, (8, "ethernet", 100, "nccl")),
        ({"gpu": "mi300x"}, (8, "roce", 3200, "rccl")),
        ({"backend": "gloo", "node_gbps": 1}, (8, "ethernet", 1, "gloo")),
    ],
)
def test_missing_facts_are_those_of_the_usual_node(facts, expected):
    found = cluster(**facts)
    assert (found.gpus_per_node, found.fabric, found.node_gbps, found.backend) == expected


def test_an_nvl72_is_one_domain_with_the_nics_of_18_nodes():
    rack = cluster(gpu="gb200")
    assert (rack.domain_gpus, rack.domain_bytes_per_s, rack.billed_gpus(5)) == (72, 18 * 200e9, 8)
    assert cluster(gpu="gb200", scale_up="pcie").domain_gpus == 4


def test_a_stored_file_is_read_and_written_back_unchanged(tmp_path):
    stored = read_cluster_file(STORED)
    assert (stored.facts.node_gbps, stored.calibration.network_bandwidth) == (3200, 0.5)
    write_cluster_file(tmp_path / "copy.toml", stored, "A copy.")
    copy = read_cluster_file(tmp_path / "copy.toml")
    assert copy == stored
    assert hash(copy.calibration) == hash(stored.calibration)


@pytest.mark.parametrize(
    ("change", "holds"),
    [
        ({"gpus": 512, "node_gbps": 800}, True),
        ({"gpu": "H100"}, True),
        ({"gpu": "b200"}, False),
        ({"fabric": "efa"}, False),
    ],
)
def test_a_calibration_holds_for_its_own_kind_of_hardware(change, holds):
    stored = read_cluster_file(STORED)
    assert bool(stored.calibration_for(stored.facts.overlay(facts_from(change)), load_catalog())) == holds


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("version = 3", "upgrade"),
        ("tp = 8", "unknown hardware fact 'tp'"),
        ("node_gbps = -1", "node_gbps must be"),
        ("[calibration]\nnetwork_bandwidth = 0", "network_bandwidth"),
        ("[calibration]\nnetwork_bandwidth = nan", "network_bandwidth"),
        ("[calibration]\nspeed = 2", "unknown field `speed`"),
    ],
)
def test_a_wrong_cluster_file_names_its_fault(write, text, words):
    with pytest.raises(InputError, match=f"ours.toml.*{words}"):
        read_cluster_file(write(text, "ours.toml"))

import pytest

from commtrace.hardware.catalog import load_catalog
from commtrace.runtime.errors import InputError, UsageError

OWN_GPU = """
[prices.x1]
on_demand = 1.5
[gpus.x1]
generation = "x"
bf16_tflops = 100
memory_gb = 64
memory_tb_per_s = 2
scale_up = "pcie"
scale_up_gb_per_s = 63
node_gbps = 200
"""


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("H100", "h100-sxm"),
        ("NVIDIA H100 80GB HBM3", "h100-sxm"),
        ("NVIDIA A100-SXM4-40GB", "a100-sxm-40gb"),
        ("Tesla V100-SXM2-16GB", "v100-sxm-16gb"),
        ("AMD Instinct MI300X", "mi300x"),
    ],
)
def test_vendor_spellings(spelling, name):
    assert load_catalog().gpu(spelling).name == name


def test_every_shipped_entry_has_a_source_and_names_known_things():
    catalog = load_catalog()
    entries = [*catalog.gpus.values(), *catalog.fabrics.values(), *catalog.prices.values()]
    assert all(entry.date and entry.source != "your catalog" for entry in entries)
    assert {gpu.fabric for gpu in catalog.gpus.values()} <= set(catalog.fabrics)
    assert all(catalog.gpu(alias) is gpu for gpu in catalog.gpus.values() for alias in gpu.aliases)


def test_an_unknown_gpu_lists_the_known_ones():
    with pytest.raises(UsageError, match=r"did you mean h100-sxm.*mi300x"):
        load_catalog().gpu("h100-sxn")


def test_an_override_changes_only_its_keys_and_leaves_the_shipped_catalog(write):
    gpu = load_catalog(write("[gpus.H100]\npower_w = 500\n")).gpu("h100-sxm")
    assert (gpu.power_w, gpu.bf16_tflops, gpu.source) == (500, 989, "your catalog")
    assert load_catalog().gpu("h100-sxm").power_w == 700


def test_a_file_may_price_its_own_gpu(write):
    catalog = load_catalog(write(OWN_GPU))
    assert catalog.usd_per_gpu_hour("x1") == 1.5
    assert catalog.gpu("x1").best_of(["fp8", "bf16"]) == "bf16"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("version = 2", "upgrade"),
        ("[gpu.h100]\npower_w = 1", "did you mean gpus"),
        ("[gpus.h100]\npower = 1", "unknown field `power`"),
        ("[gpus.h100]\nmemory_gb = -1", "memory_gb"),
        ("[gpus.new]\nmemory_gb = 1", "missing required field"),
        ("[gpus]\nh100 = 3", r"gpus\.h100"),
        ("[prices.nothing]\non_demand = 1", "unknown GPU"),
        ("[gpus", "own.toml"),
    ],
)
def test_a_wrong_catalog_names_its_fault(write, text, words):
    with pytest.raises(InputError, match=words):
        load_catalog(write(text, "own.toml"))


def test_a_quote_replaces_the_list_price(cli):
    assert cli.json("hardware", "--price", "H100=2.5")["prices"]["h100-sxm"]["on_demand"] == 2.5


@pytest.mark.parametrize("quote", ["h100=0", "h100=nan", "h100", "nothing=1"])
def test_a_wrong_quote_is_refused(cli, quote):
    assert quote.partition("=")[0] in cli.error("hardware", "--price", quote, status=2)


def test_a_users_alias_goes_over_a_shipped_name(write):
    entry = 'generation = "cdna3"\nbf16_tflops = 1300\nmemory_gb = 256\nmemory_tb_per_s = 6\nscale_up = "mesh"\n'
    text = f'[gpus.mine]\naliases = ["mi325x"]\n{entry}scale_up_gb_per_s = 448\nnode_gbps = 3200\n'
    catalog = load_catalog(write(text + "[prices.mine]\non_demand = 1.11\n", "catalog.toml"))
    assert catalog.usd_per_gpu_hour(catalog.gpu("MI325X").name) == 1.11

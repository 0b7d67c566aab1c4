import gzip
import json
import os
import shutil

import pytest

from commtrace import api

LLAMA = "megatron/synthetic_llama70b_256gpu.log"
HOSTILE = '</script><script>window.owned=1</script><img src=x onerror="window.owned=1"><a href="a">b</a>%{x}&amp;'


@pytest.fixture(scope="session")
def hostile():
    return HOSTILE


@pytest.fixture(scope="session")
def hostile_traces(samples, tmp_path_factory):
    """The GPU sample, with markup in its host, kernel and file names."""
    folder = tmp_path_factory.mktemp("private-folder")
    for rank in range(8):
        source = samples / "profiler" / "synthetic_gpu_8rank" / f"rank{rank}.pt.trace.json.gz"
        document = json.loads(gzip.decompress(source.read_bytes())) | {"host_name": f"{rank // 4}{HOSTILE}"}
        for event in document["traceEvents"]:
            if event.get("cat") == "kernel" and "nccl" not in event["name"]:
                event["name"] = "<b>x</b>" + HOSTILE
        (folder / f"<img src=x onerror=window.owned=1>{rank}.json").write_text(json.dumps(document))
    return folder


@pytest.fixture(scope="session")
def pages(samples, hostile_traces, tmp_path_factory):
    """Writes the page of a command once, when it is first asked for."""
    folder, cache = tmp_path_factory.mktemp("pages"), samples / "search" / "synthetic_kernel_cache.json"
    megatron = samples / "megatron" / "synthetic_gpt18b_2021_64gpu.log"
    deepspeed = samples / "deepspeed" / "synthetic_zero3_64gpu.log"
    space = {"gpu": "a100,h100", "tp": 8, "pp": "1,2", "vpp": 1, "micro_batch": 4}
    writers = {
        "report": lambda path: api.report(hostile_traces, {"gpu": "b200"}, output=path),
        "plan": lambda path: api.plan(megatron, assume={"gpu": "a100"}, space=space, trials=40, output=path),
        "sample": lambda path: api.report(samples / LLAMA, assume={"gpu": "a100"}, output=path),
        "network": lambda path: api.network(samples / LLAMA, assume={"gpu": "a100"}, output=path),
        "fleet": lambda path: api.fleet(samples / "deepspeed", output=path),
        "contend": lambda path: api.contend(samples / "contention" / "jobs.toml", scheduler="all", output=path),
        "compare": lambda path: api.compare(deepspeed, samples / "deepspeed" / "cpu_zero3_2rank.log", output=path),
        "bench": lambda path: api.search_bench(cache, algorithms=["ils", "random"], budgets=[9, 30], output=path),
        "landscape": lambda path: api.search_landscape(cache, output=path),
    }
    results = {}

    def page(name):
        if name not in results:
            results[name] = writers[name](folder / f"{name}.html")
        return folder / f"{name}.html", results[name]

    return page


@pytest.fixture(scope="module")  # Playwright holds this thread's event loop, which later tests may need.
def browser():
    """The system's Chromium. Without it these tests are skipped, but in CI they fail."""
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        give_up("no chromium on PATH; install it to test the pages in a browser")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        give_up("playwright is not installed; install commtrace[test]")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, chromium_sandbox=not as_root)

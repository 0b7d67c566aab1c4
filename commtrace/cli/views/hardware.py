from commtrace.cli.terminal import print_heading, print_table, print_text
from commtrace.hardware.catalog import Catalog
from commtrace.runtime.units import UNKNOWN, format_number, format_usd


def show_catalog(catalog: Catalog) -> None:
    print_heading("GPUs (dense TFLOP/s; bandwidths per direction)")
    print_table(
        ["<gpu", "bf16", "fp8", "HBM GB", "TB/s", "<scale-up", "<usual node", "W"],
        (
            [
                gpu.name,
                *map(format_number, (gpu.bf16_tflops, gpu.fp8_tflops, gpu.memory_gb, gpu.memory_tb_per_s)),
                f"{gpu.scale_up}, {gpu.scale_up_gb_per_s:g} GB/s",
                f"{gpu.gpus_per_node} GPUs, {gpu.fabric} {gpu.node_gbps:g} Gb/s",
                format_number(gpu.power_w),
            ]
            for gpu in catalog.gpus.values()
        ),
    )
    print_heading("Networks")
    print_table(
        ["<fabric", "<what it is", "usual Gb/s per node"],
        ([fabric.name, fabric.description, format_number(fabric.node_gbps)] for fabric in catalog.fabrics.values()),
    )
    print_heading("Prices per GPU hour")
    print_table(
        ["<gpu", "on demand", "reserved", "spot", "<date", "<source"],
        (
            [
                price.name,
                *map(format_usd, (price.on_demand, price.reserved, price.spot)),
                price.date or UNKNOWN,
                price.seller,
            ]
            for price in catalog.prices.values()
        ),
    )
    if others := sorted({price.terms_source for price in catalog.prices.values() if price.terms_source}):
        print_text(
            f"Reserved and spot prices are another seller's ({', '.join(others)}); they compare only with each other."
        )
    print_text("List prices differ three- to fourfold between providers. Give yours with --price or --catalog.")

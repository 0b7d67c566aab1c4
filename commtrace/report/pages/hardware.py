from commtrace.hardware.catalog import Catalog
from commtrace.report.document import Document, Notes, Row, Table, number, section
from commtrace.runtime.units import format_number, format_usd


def lay_out(catalog: Catalog) -> Document:
    gpus: list[Row] = [
        [
            gpu.name,
            *(number(value, format_number) for value in (gpu.bf16_tflops, gpu.fp8_tflops, gpu.fp4_tflops)),
            *(number(value, format_number) for value in (gpu.memory_gb, gpu.memory_tb_per_s)),
            f"{gpu.scale_up} {gpu.scale_up_gb_per_s:g}",
            f"{gpu.gpus_per_node}, {gpu.fabric} {gpu.node_gbps:g}",
            number(gpu.power_w, format_number),
        ]
        for gpu in catalog.gpus.values()
    ]
    fabrics: list[Row] = [
        [one.name, one.description, number(one.node_gbps, format_number)] for one in catalog.fabrics.values()
    ]
    prices: list[Row] = [
        [
            one.name,
            *(number(usd, format_usd) for usd in (one.on_demand, one.reserved, one.spot)),
            one.date or "",
            one.seller,
        ]
        for one in catalog.prices.values()
    ]
    notes = ["List prices differ three- to fourfold between providers. Give yours with --price or --catalog."]
    if others := ", ".join(sorted({price.terms_source for price in catalog.prices.values() if price.terms_source})):
        notes.append(f"Reserved and spot prices are another seller's ({others}); they compare only with each other.")
    columns = ["<gpu", "bf16", "fp8", "fp4", "GB", "TB/s", "<scale-up, GB/s", "<GPUs a node, Gb/s", "W?"]
    return Document(
        command="hardware",
        title="The catalog",
        answer=[f"{len(gpus)} GPUs, {len(fabrics)} networks and {len(prices)} prices are known."],
        sections=[
            section("GPUs", Table(columns, gpus, note="Rates are dense TFLOP/s, and bandwidths are one way.")),
            section("Networks", Table(["<fabric", "<what it is", "usual Gb/s per node"], fabrics)),
            section(
                "Prices per GPU hour",
                Table(["<gpu", "on demand", "reserved", "spot", "<date", "<source"], prices),
                Notes(notes),
            ),
        ],
    )

from collections.abc import Callable, Iterator

from commtrace.planning.networks import ENOUGH, Design, Networks
from commtrace.report import charts
from commtrace.report.document import (
    PREDICTED,
    Cell,
    Chart,
    Document,
    Figure,
    Notes,
    Row,
    Table,
    number,
    section,
    whole,
)
from commtrace.report.sections.assumptions import facts_fields
from commtrace.report.sections.run import run_text
from commtrace.runtime.units import format_percent, format_seconds, format_usd
from commtrace.runtime.words import joined
from commtrace.trace.facts import describe


def lay_out(networks: Networks) -> Document:
    least, designs = networks.least, networks.designs
    refused = [f"{describe(one.settings)}: {one.reason}" for one in networks.refused]
    return Document(
        command="network",
        title="The network that this job needs",
        subtitle=run_text(networks.target),
        answer=list(_verdict(networks)),
        figures=[
            Figure("step", format_seconds(least.step_s), f"likely {_span(least)}", PREDICTED),
            Figure("switches", f"{least.switches:,}", f"and {least.links:,} links"),
            *(
                [Figure("network", format_usd(least.network_usd), "at your prices")]
                if least.network_usd is not None
                else []
            ),
        ],
        sections=[
            section("What each step up is worth", _ladder(networks), tag=PREDICTED),
            section(
                "Designs",
                _chart(networks, "Step against bandwidth", "step (s)", lambda design: design.step_s),
                _chart(networks, "Cost against bandwidth", "US dollars a step", lambda design: design.usd_per_step),
                Table(
                    _COLUMNS, [_cells(design, networks) for design in designs], "Every design", folded=True, short=False
                ),
                Notes(refused[:_MOST_REFUSED], f"{len(refused):,} cannot be built"),
                tag=PREDICTED,
            ),
            section("Assumptions", Notes(networks.assumptions), facts_fields("The recorded run", networks.run, {})),
        ],
        warnings=networks.warnings,
    )


_COLUMNS = ["<network", "step", "likely?", "<limit", "switches", "links?", "price", "per B tokens"]
_MOST_REFUSED = 10


def _family(design: Design, networks: Networks) -> str:
    sizes_vary = len({one.gpus_per_node for one in networks.designs}) > 1
    return joined(
        (design.topology, f"{design.oversubscription:g}:1", sizes_vary and f"{design.gpus_per_node} GPUs"), " "
    )


def _name(design: Design, networks: Networks) -> str:
    return f"{design.node_gbps:,g} Gb/s {_family(design, networks)}"


def _span(design: Design) -> str:
    return f"{format_seconds(design.step_low_s)} to {format_seconds(design.step_high_s)}"


def _verdict(networks: Networks) -> Iterator[str]:
    least, cheapest, best_s = networks.least, networks.cheapest, min(one.step_s for one in networks.designs)
    yield (
        f"The least network within {ENOUGH:.0%} of the best step is {_name(least, networks)}: "
        f"{format_seconds(least.step_s)} against {format_seconds(best_s)}."
    )
    if least.node_gbps == min(speeds := {one.node_gbps for one in networks.designs}) and len(speeds) > 1:
        yield "That is the slowest that was tried, so less may do."
    elif least.node_gbps == max(speeds) and len(speeds) > 1 and least.limit != "PCIe":
        yield "That is the fastest that was tried, so more may gain more."
    if cheapest:
        tokens_usd = cheapest.usd_per_billion_tokens
        cost = (
            f"{format_usd(tokens_usd)} per billion tokens"
            if tokens_usd
            else f"{format_usd(cheapest.usd_per_step)} a step"
        )
        is_tie = cheapest != least and (least.usd_per_step or 0) < (1 + ENOUGH) * (cheapest.usd_per_step or 0)
        tie = f", which is within {ENOUGH:.0%} of that of the least: a tie" if is_tie else ""
        yield f"At your prices the cheapest is {_name(cheapest, networks)}, at {cost}{tie}."
    elif least.network_usd is not None:
        yield "The GPUs have no price, or the job does not fit them, so none can be called the cheapest."


def _cells(design: Design, networks: Networks) -> list[Cell | str]:
    return [
        Cell(_name(design, networks), design.node_gbps, tone="good" if design == networks.least else None),
        *(number(design.step_s, format_seconds), _span(design), design.limit or ""),
        *(whole(design.switches), whole(design.links)),
        *(number(usd, format_usd) for usd in (design.network_usd, design.usd_per_billion_tokens)),
    ]


def _ladder(networks: Networks) -> Table:
    def worth(share: float | None, usd: float | None) -> Cell:
        return Cell(joined((share and format_percent(share, signed=True), usd and format_usd(usd))), share)

    rows: list[Row] = [
        [*_cells(up.design, networks), worth(up.break_even_share, up.break_even_usd_per_gpu_hour)]
        for up in networks.ladder
    ]
    note = "Rates are of a node. A row breaks even if it adds that much to the price of a GPU hour on the row above."
    return Table([*_COLUMNS[:6], "price?", _COLUMNS[7], "breaks even"], rows, note=note)


def _chart(networks: Networks, title: str, measure: str, of: Callable[[Design], float | None]) -> Chart:
    def series(name: str, designs: list[Design], mode: str, **style: object) -> charts.Spec:
        hover = [
            joined((_name(one, networks), format_seconds(one.step_s), one.limit and f"limit: {one.limit}"), "\n")
            for one in designs
        ]
        return charts.points(name, [one.node_gbps for one in designs], list(map(of, designs)), hover, mode, **style)

    known = sorted(filter(of, networks.designs), key=lambda one: (one.topology, one.oversubscription, one.node_gbps))
    families: dict[str, list[Design]] = {}
    for design in known:
        families.setdefault(_family(design, networks), []).append(design)
    traces = []
    for at, (name, own) in enumerate(families.items()):
        line = {"color": charts.colour(at), "dash": "solid" if own[0].topology == "clos" else "dash", "width": 1.5}
        marker = {"color": charts.colour(at), "symbol": charts.symbol(at), "size": 7}
        traces.append(series(name, own, "lines+markers", line=line, marker=marker))
    for name, marked, symbol in (("recommended", networks.least, "circle"), ("cheapest", networks.cheapest, "square")):
        ring = {"symbol": f"{symbol}-open", "size": 17, "color": "ink", "line": {"width": 1.8}}
        traces += [series(name, [marked], "markers", marker=ring)] if marked and known else []
    layout = {
        "xaxis": charts.log_axis("a node's bandwidth (Gb/s)", (one.node_gbps for one in known)),
        "yaxis": charts.log_axis(measure, (of(one) or 0 for one in known)),
        "height": 360,
    }
    return Chart(title, traces, layout, "Lines that coincide hide each other; a click in the legend takes one away.")

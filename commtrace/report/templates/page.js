// Draws the charts in the page's colours, sorts tables, and prepares the page for print.
"use strict";

const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const narrow = matchMedia("(max-width: 600px)");
const CONFIG = {
  responsive: true,
  displaylogo: false,
  showSendToCloud: false,
  showTips: false,
  modeBarButtons: [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "resetScale2d", "toImage"]],
};

// Gives a function from a colour's name in the style sheet to its value in the current theme.
function palette() {
  const known = new Map();
  return (name) => {
    if (!known.has(name)) {
      const probe = document.body.appendChild(document.createElement("i"));
      probe.style.color = `var(--${name})`;
      known.set(name, getComputedStyle(probe).color);
      probe.remove();
    }
    return known.get(name);
  };
}

function figureOf(chart, colour) {
  const named = (value) => (typeof value === "string" ? colour(value) : value);
  return JSON.parse(chart.nextElementSibling.textContent, (key, value) => {
    if (key === "colorscale") return value.map(([at, name]) => [at, colour(name)]);
    if (key.endsWith("color")) return Array.isArray(value) ? value.map(named) : named(value);
    return value;
  });
}

function theme(colour) {
  const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("ink") };
  const axis = {
    automargin: true,
    zeroline: false,
    gridcolor: colour("grid"),
    linecolor: colour("border"),
    tickfont: { color: colour("muted") },
    ticklabelstandoff: 5,
    title: { standoff: 10, font: { size: 12, color: colour("muted") } },
    exponentformat: "none",
    separatethousands: true,
  };
  return {
    font,
    paper_bgcolor: colour("panel"),
    plot_bgcolor: colour("panel"),
    margin: { l: 10, r: 16, t: 10, b: 10 },
    xaxis: { ...axis, showline: true },
    yaxis: axis,
    bargap: 0.3,
    hovermode: "closest",
    hoverlabel: { bgcolor: colour("panel"), bordercolor: colour("muted"), font, align: "left" },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    modebar: { bgcolor: colour("panel"), color: colour("grey"), activecolor: colour("ink") },
  };
}

// On a phone a swipe scrolls the page, and the plot gets the room of long labels and of what stood beside it.
function forPhone(data, layout) {
  const short = (text) => (text.length > 16 ? `${text.slice(0, 15)}…` : text);
  for (const trace of data) if (trace.colorbar) Object.assign(trace.colorbar, { orientation: "h", y: 1.02, yanchor: "bottom" });
  for (const trace of data) if (trace.mode === "text") Object.assign(trace, { cliponaxis: false, text: trace.text.map((text) => text.split(", ")[0]) });
  const yaxis = { ...layout.yaxis, ...(layout.yaxis?.ticktext && { ticktext: layout.yaxis.ticktext.map(short) }) };
  const { tickvals, ticktext } = layout.xaxis;
  const sparse = (ticks) => ticks.filter((_, at) => at % 2 === 0);
  const xaxis = { ...layout.xaxis, ...(layout.xaxis.type === "log" && ticktext?.length > 6 && { tickvals: sparse(tickvals), ticktext: sparse(ticktext) }) };
  const margin = { r: data.some((trace) => trace.mode === "text") ? 48 : 8 };
  const legend = layout.showlegend === false ? 0 : data.filter((trace) => trace.name && trace.showlegend !== false).length;
  const height = (layout.height ?? 340) + 20 * Math.max(0, legend - 1) + 40 * data.some((trace) => trace.colorbar);
  return { ...layout, xaxis, yaxis, margin, height, legend: {}, dragmode: false };
}

function draw(chart, colour) {
  const { data, layout } = figureOf(chart, colour);
  const isPhone = narrow.matches && !root.hasAttribute("data-printing");
  // An unchanged uirevision keeps the reader's zoom through a change of theme.
  const themed = { ...(isPhone ? forPhone(data, layout) : layout), template: { layout: theme(colour) }, uirevision: 1, autosize: true };
  chart.style.height = `${themed.height ?? 340}px`;
  return Plotly.react(chart, data, themed, { ...CONFIG, ...(isPhone && { displayModeBar: false }) });
}

// Left and right go through a series' points, and up and down through the series.
function hoverByKeys(chart) {
  let [series, point] = [0, -1];
  chart.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
    const curves = chart.data.flatMap((trace, at) => (trace.hovertext && trace.type !== "heatmap" ? [at] : []));
    if (!move || !curves.length) return;
    event.preventDefault();
    series = (series + move[0] + curves.length) % curves.length;
    point = Math.min(Math.max(0, point + move[1]), chart.data[curves[series]].hovertext.length - 1);
    Plotly.Fx.hover(chart, [{ curveNumber: curves[series], pointNumber: point }]);
  });
  chart.addEventListener("blur", () => Plotly.Fx.unhover(chart));
}

const charts = [...document.querySelectorAll(".chart")];

async function drawInTurn() {
  delete root.dataset.drawn;
  for (const chart of charts) {
    await draw(chart, palette());
    await new Promise((resolve) => setTimeout(resolve));
  }
  root.dataset.drawn = "";
}

function sortBy(header) {
  const figures = header.classList.contains("figures");
  const was = header.getAttribute("aria-sort");
  const descending = was ? was === "ascending" : figures;
  const words = new Intl.Collator("en", { numeric: true });
  const order = figures ? (a, b) => a - b : words.compare;
  const keyOf = (row) => (figures ? row.cells[header.cellIndex].dataset.value : row.cells[header.cellIndex].textContent);
  const body = header.closest("table").tBodies[0];
  const keyed = [...body.rows].map((row) => [keyOf(row), row]);
  // What is unknown stays last either way.
  keyed.sort(([a], [b]) => (a === "" || b === "" ? (a === "") - (b === "") : descending ? order(b, a) : order(a, b)));
  body.append(...keyed.map(([, row]) => row));
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");
}

function filterBy(filter) {
  const words = filter.value.toLowerCase().split(" ");
  for (const row of filter.parentElement.querySelector("tbody").rows) {
    row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
  }
}

// The browser prints as soon as this returns, so every chart is drawn at once.
function beforePrint() {
  const chosen = root.dataset.theme;
  const folded = [...document.querySelectorAll("details.notes:not([open])")];
  const show = (printing) => {
    root.toggleAttribute("data-printing", printing);
    if (printing || chosen) root.dataset.theme = printing ? "light" : chosen;
    else delete root.dataset.theme;
    for (const details of folded) details.open = printing;
    for (const chart of charts) {
      Plotly.purge(chart);
      draw(chart, palette());
    }
  };
  show(true);
  addEventListener("afterprint", () => show(false), { once: true });
}

for (const header of document.querySelectorAll("th")) header.addEventListener("click", () => sortBy(header));
for (const filter of document.querySelectorAll(".filter")) filter.addEventListener("input", () => filterBy(filter));
document.getElementById("theme").addEventListener("click", () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark.matches;
  root.dataset.theme = dark ? "light" : "dark";
  drawInTurn();
});
charts.forEach(hoverByKeys);
for (const query of [prefersDark, narrow]) query.addEventListener("change", drawInTurn);
addEventListener("beforeprint", beforePrint);
drawInTurn();

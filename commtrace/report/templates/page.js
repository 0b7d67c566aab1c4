// Draws the charts in the page's colours, sorts tables, and prepares the page for print.
"use strict";

const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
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

function draw(chart, colour) {
  const { data, layout } = figureOf(chart, colour);
  // An unchanged uirevision keeps the reader's zoom through a change of theme.
  const themed = { ...layout, template: { layout: theme(colour) }, uirevision: 1, autosize: true };
  return Plotly.react(chart, data, themed, CONFIG);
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
prefersDark.addEventListener("change", drawInTurn);
addEventListener("beforeprint", beforePrint);
drawInTurn();

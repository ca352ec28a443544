"use strict";

const DARK = matchMedia("screen and (prefers-color-scheme: dark)");
// What each of the figures' neutral colours becomes on a dark page.
const DARK_TWINS = {
  "#1a1a1a": "#e8e8e8",
  "#767676": "#9a9fa6",
  "#e8e8e8": "#3a3e44",
  "#fff": "#1f2226",
  "#555555": "#c4c4c4",
};
const PLOT_HEIGHT = 320;

/** Returns a plot's figure, at the zoom that the reader chose. Plotly alters what it is given. */
function figureOf(plot, dark) {
  const twin = (key, value) => (dark && key.endsWith("color") && DARK_TWINS[value]) || value;
  const { label, data, layout } = JSON.parse(plot.source, twin);
  layout.paper_bgcolor = layout.plot_bgcolor = twin("color", "#fff");
  layout.modebar = { bgcolor: layout.paper_bgcolor, color: twin("color", "#767676"), activecolor: layout.font.color };
  // On a touch screen, a drag must scroll the page and not zoom the figure.
  if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false;
  // A zoom outlasts new readings on both axes, unless the figure is now of something else.
  for (const [axis, range] of Object.entries(plot.zoom?.label === label ? plot.zoom.ranges : {})) {
    Object.assign(layout[axis], { range: [...range], autorange: false });
  }
  return { label, data, layout };
}

function resetZoom(plot) {
  plot.zoom = null;
  drawPlot(plot);
}

function noteZoom(plot, changes) {
  if (!Object.keys(changes).some((key) => key.includes("axis.range"))) return;
  const ranges = Object.fromEntries(["xaxis", "yaxis"].map((axis) => [axis, [...plot.layout[axis].range]]));
  plot.zoom = { label: JSON.parse(plot.source).label, ranges };
}

/** A saved figure is for paper, so it is light even on a dark page. */
function savePlot(plot) {
  const { label, data, layout } = figureOf(plot, false);
  const size = { width: plot.offsetWidth, height: plot.offsetHeight };
  Plotly.downloadImage({ data, layout }, { format: "svg", filename: label.replace(/\W+/g, "-").slice(0, 80), ...size });
}

async function drawPlot(plot) {
  const isNew = !plot.layout;
  const buttons = [
    { name: "Save as SVG", icon: Plotly.Icons.camera, click: savePlot },
    { name: "Reset the zoom", icon: Plotly.Icons.home, click: resetZoom },
  ];
  plot.config ??= { responsive: true, displaylogo: false, doubleClick: false, modeBarButtons: [buttons] };
  const { data, layout } = figureOf(plot, DARK.matches);
  await Plotly.react(plot, data, layout, plot.config);
  if (isNew) {
    plot.on("plotly_relayout", (changes) => noteZoom(plot, changes));
    plot.on("plotly_doubleclick", () => resetZoom(plot));
  }
  // A legend of many rows makes the figure taller, instead of squeezing it.
  const legend = plot.querySelector(".legend .bg")?.getBoundingClientRect().height ?? 0;
  const height = PLOT_HEIGHT + Math.max(0, Math.round(legend) - 32);
  if (height !== plot.offsetHeight) {
    plot.style.height = `${height}px`;
    await Plotly.Plots.resize(plot);
  }
}

/** Draws each figure below `root` from the JSON in its data-figure attribute. */
async function drawFigures(root) {
  for (const plot of root.querySelectorAll("[data-figure]")) {
    plot.source = plot.dataset.figure;
    await drawPlot(plot);
    delete plot.dataset.figure;
    // Let keys and clicks through between figures.
    await new Promise((resume) => setTimeout(resume));
  }
}

DARK.onchange = () => document.querySelectorAll(".plot").forEach((plot) => plot.source && drawPlot(plot));

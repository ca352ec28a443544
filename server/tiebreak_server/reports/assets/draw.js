"use strict";

/** Draws each figure below `root` from the JSON in its data-figure attribute. */
async function drawFigures(root) {
  const config = {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["toImage", "resetScale2d"]],
    toImageButtonOptions: { format: "svg" },
  };
  // On a touch screen, a drag must scroll the page and not zoom the figure.
  const touch = matchMedia("(pointer: coarse)").matches ? { dragmode: false } : {};
  for (const plot of root.querySelectorAll("[data-figure]")) {
    const { data, layout } = JSON.parse(plot.dataset.figure);
    delete plot.dataset.figure;
    await Plotly.react(plot, data, { ...layout, ...touch }, config);
    // A legend of many rows makes the figure taller, instead of squeezing it.
    const legend = plot.querySelector(".legend")?.getBoundingClientRect().height ?? 0;
    const height = 320 + Math.max(0, Math.round(legend) - 32);
    if (height !== plot.offsetHeight) {
      plot.style.height = `${height}px`;
      await Plotly.Plots.resize(plot);
    }
    // Let keys and clicks through between figures.
    await new Promise((resume) => setTimeout(resume));
  }
}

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
    // Let keys and clicks through between figures.
    await new Promise((resume) => setTimeout(resume));
  }
}

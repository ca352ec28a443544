// The figures, which follow what is stored at their own pace, and say when they are behind.
import { byId, element, keep, setText, sleep } from "./common.js";
import { post } from "./server.js";
import { place } from "./slots.js";

let plotly = null;

/** Plotly is large, so the form does not wait for it. */
function loadPlotly() {
  plotly ??= new Promise((onload, reject) => {
    const onerror = () => {
      plotly = null;
      reject(new Error("The server does not answer."));
    };
    document.head.append(element("script", { src: "assets/plotly.min.js", onload, onerror }));
  });
  return plotly;
}

/** Returns a function to call with each new state, and whether someone waits for it. */
export function followFigures(name) {
  let wanted = null;
  let drawn = null;
  let hurried = false;
  let failure = "";
  const isCurrent = () => drawn?.mark === wanted.mark && JSON.stringify(drawn.given) === JSON.stringify(wanted.given);

  function label() {
    const behind = drawn
      ? `These figures are from before the latest change, as of reading ${drawn.recorded}.`
      : "The figures are being drawn.";
    setText("behind", isCurrent() ? "" : `${behind} ${failure}`.trim());
  }

  async function update() {
    const { given } = wanted;
    const request = { name, given, now: hurried };
    hurried = false;
    const reply = await post("page/figures", request);
    if (!reply.html) return 0;
    await loadPlotly();
    const started = performance.now();
    place(byId("figures-slot"), reply.html);
    await drawFigures(byId("figures-slot"));
    drawn = { ...reply, given };
    return performance.now() - started;
  }

  const refresh = keep(0.5, async () => {
    if (!wanted || isCurrent()) return;
    failure = "";
    const spent = await update().catch((error) => ((failure = error.message), 0));
    label();
    // The browser may share a computer with the instrument: draw for a tenth of the time at most.
    const rested = performance.now() + 9 * spent + 500;
    while (performance.now() < rested && !hurried) await sleep(0.05);
  });

  return ({ mark, given }, now) => {
    wanted = { mark, given };
    hurried ||= now;
    label();
    refresh();
  };
}

/** The sections for a paper take seconds, so they are made on request. Returns a function to call with each new state. */
export function followPaper(name) {
  let stored = null;
  let written = "";
  let remark = "";

  function label() {
    const stale = written !== "" && written !== stored.mark;
    byId("paper").hidden = !stored.counted;
    byId("paper").classList.toggle("stale", stale);
    setText("paper-state", remark || (stale ? "This is from before the latest change. Press again to renew it." : ""));
  }

  byId("write-paper").onclick = async ({ target }) => {
    [target.disabled, remark] = [true, "Working…"];
    label();
    try {
      const { mark, html } = await post("page/paper", { name, given: stored.given });
      place(byId("paper-slot"), html);
      [written, remark] = [mark, ""];
    } catch (error) {
      remark = error.message;
    }
    target.disabled = false;
    label();
  };

  return (fresh) => {
    stored = fresh;
    label();
  };
}

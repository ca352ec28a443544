import { byId, keep, keepingFocus, post, reporting, setText, sleep } from "./common.js";
import * as entry from "./entry.js";

const name = new URLSearchParams(location.search).get("name") ?? "";
document.title = `${name} · Tiebreak`;
setText("title", name);

// The latest reply about the session, and the mark of the state that the figures show.
let status = { mark: "", design: {} };
let drawn = { mark: "" };
// What this person asked for: a page of the record, and given values of their own.
let view = { page: 0, given: {} };
// Counts this person's actions. Each is answered at once.
let asked = 1;
let answered = 0;
let hurried = false;

/** Puts the server's HTML in a slot, keeping plots, scrolling and focus as they were. */
function place(slot, html) {
  const fresh = document.createElement("template");
  fresh.innerHTML = html;
  const scrolled = [...slot.querySelectorAll(".scroll")].map((e) => [e.id, e.scrollLeft, e.scrollTop]);
  keepingFocus(() => {
    for (const old of slot.querySelectorAll(".plot")) {
      const successor = fresh.content.getElementById(old.id);
      if (successor) {
        old.dataset.figure = successor.dataset.figure;
        old.ariaLabel = successor.ariaLabel;
        successor.replaceWith(old);
      } else {
        Plotly.purge(old);
      }
    }
    slot.replaceChildren(fresh.content);
  });
  for (const [id, left, top] of scrolled) byId(id)?.scrollTo(left, top);
}

async function updateStatus() {
  const serving = asked;
  const mine = serving > answered;
  const reply = await post("page/status", { name, known: mine ? "" : status.mark, ...view });
  if (!reply.fields) return;
  const unset = !Object.keys(status.design).length;
  status = reply;
  byId("content").hidden = false;
  setText("verdict", status.verdict);
  setText("suggestion", entry.describe(status.design) || "none yet");
  setText("advice", status.advice);
  place(byId("standing-slot"), status.standing);
  place(byId("record-slot"), status.record);
  byId("newer").hidden = view.page === 0;
  byId("older").hidden = !status.older;
  const rebuilt = entry.build(status.fields, changeGiven, compare);
  if (rebuilt) entry.fill("given", status.given);
  // Someone may have measured at the setting in the form, so a new suggestion never replaces it.
  if (rebuilt || (unset && !Object.keys(entry.read("design")).length)) entry.fill("design", status.design);
  compare();
  answered = serving;
  if (mine) hurried = true;
  refreshFigures();
}

async function updateFigures() {
  if (drawn.mark === status.mark && !hurried) return;
  const request = { name, now: hurried, given: view.given };
  hurried = false;
  const reply = await post("page/figures", request);
  const started = performance.now();
  if (reply.html) {
    drawn = reply;
    place(byId("figures-slot"), reply.html);
    await drawFigures(byId("figures-slot"));
  }
  const behind = drawn.recorded < status.recorded;
  setText("behind", behind ? `Figures as of reading ${drawn.recorded}` : "");
  // The browser may share a computer with the instrument: draw for a tenth of the time at most.
  const rested = started + 10 * (performance.now() - started) + 500;
  while (performance.now() < rested && !hurried) await sleep(0.05);
}

const refreshStatus = keep(0.5, () => reporting("trouble", updateStatus));
const refreshFigures = keep(0.5, () => updateFigures().catch((error) => setText("trouble", error.message)));

function act() {
  asked += 1;
  refreshStatus();
}

function compare() {
  byId("differs").hidden = entry.shows(status.design);
}

function changeGiven() {
  reporting("problem", async () => {
    const given = entry.read("given");
    await post("v1/suggest", { name, given });
    view = { ...view, given };
    act();
  });
}

byId("adopt").onclick = () => {
  entry.fill("design", status.design);
  compare();
  entry.focusResponse();
};

// Sent again unchanged, as after a lost reply, a reading keeps its id and so counts once.
let attempt = { content: "", id: "" };
// The reading that this person recorded last.
let latest = { number: 0 };

async function record() {
  const reading = Object.fromEntries(["design", "given", "responses"].map((p) => [p, entry.read(p)]));
  const content = JSON.stringify(reading);
  if (content !== attempt.content) attempt = { content, id: crypto.randomUUID() };
  const step = await post("v1/observe", { name, ...reading, request_id: attempt.id });
  attempt = { content: "", id: "" };
  latest = { number: step.recorded, design: reading.design };
  const outcome = step.held.includes(latest.number) ? "is held, as a surprise" : "recorded";
  setText("receipt", `Reading ${latest.number} ${outcome}: ${entry.describe(reading.responses)}.`);
  byId("undo").hidden = false;
  entry.fill("responses", {});
  entry.fill("design", step.design);
  entry.focusResponse();
  view = { ...view, page: 0 };
  act();
}

byId("entry").onsubmit = (event) => {
  event.preventDefault();
  reporting("problem", record);
};

byId("undo").onclick = () =>
  reporting("problem", async () => {
    await post("v1/retract", { name, numbers: [latest.number] });
    setText("receipt", `Reading ${latest.number} taken back.`);
    byId("undo").hidden = true;
    entry.fill("design", latest.design);
    entry.focusResponse();
    act();
  });

byId("record-slot").onclick = ({ target }) => {
  const { call, number } = target.dataset;
  if (!call) return;
  reporting("problem", async () => {
    await post(`v1/${call}`, { name, numbers: [+number] });
    if (+number === latest.number) {
      setText("receipt", "");
      byId("undo").hidden = true;
    }
    act();
  });
};

for (const [id, turn] of [["newer", -1], ["older", 1]]) {
  byId(id).onclick = () => {
    view = { ...view, page: view.page + turn };
    act();
  };
}

for (const button of document.querySelectorAll("[data-save]")) {
  button.onclick = () =>
    reporting("problem", async () => {
      const { text } = await post(`page/${button.dataset.save}`, { name });
      const href = URL.createObjectURL(new Blob([text]));
      Object.assign(document.createElement("a"), { href, download: name + button.dataset.suffix }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    });
}

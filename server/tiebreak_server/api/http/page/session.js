// The page of one session. It keeps three things apart:
//
//   stored   the server's latest account of the session. Everything but the form is drawn from it.
//   draft    the form. Only this person's own actions change it.
//   pending  the one change on its way from the draft to the store.
import { ask, byId, element, keep, paragraph, setText } from "./common.js";
import * as draft from "./draft.js";
import { followFigures, followPaper } from "./figures.js";
import * as notice from "./notice.js";
import { Pending } from "./pending.js";
import { onToken, post, reporting } from "./server.js";
import { isHeld, place, steady, watchPointer } from "./slots.js";
import { connectTools } from "./tools.js";

const name = new URLSearchParams(location.search).get("name") ?? "";
document.title = `${name} · Tiebreak`;
setText("title", name);

let stored = null;
let progress = "";
// What this person looks at: the given values in their form, and a page of the record.
const view = { given: {}, page: 0, top: 0 };
// Counts their actions, and those that `stored` reflects. An answer from before an action is dropped.
let acted = 1;
let reflected = 0;
// What "Take it back" would do.
let undo = null;
// The number of readings when they last chose the given values. Those of later ones are news to them.
let ownLatest = 0;

const showFigures = followFigures(name);
const showPaper = followPaper(name);
const pending = new Pending(name, {
  changed: () => notice.showPending(pending.attempt, progress),
  answered: () => look(),
  hasRoom: ({ call }) => call !== "observe" || draft.isFree(),
  stored: onStored,
  refused: onRefused,
  doubted: onDoubted,
});
notice.showPending(pending.attempt, progress);
const refresh = keep(0.5, () => reporting("trouble", update));

/** Changes the view, and has it answered at once. */
function look(changes = {}) {
  Object.assign(view, changes);
  acted += 1;
  return refresh();
}

// What is stored

async function update() {
  const [serving, inquiry] = [acted, pending.inquiry()];
  const mine = serving > reflected;
  const top = view.page || isHeld(byId("record-slot")) ? view.top : 0;
  const request = { name, ...view, top, known: mine ? "" : stored.mark, pending: inquiry.attempt?.id ?? "" };
  const reply = await post("page/status", request).catch((error) => {
    byId("loading").hidden = true;
    if (error.status === "NOT_FOUND") byId("content").hidden = true;
    notice.showPending(pending.attempt, (progress = ""));
    throw error;
  });
  if (serving !== acted) return;
  progress = reply.progress;
  if (reply.stored) render(reply.stored, mine || Boolean(reply.receipt));
  reflected = serving;
  if (inquiry.attempt) pending.settle(inquiry, reply.receipt);
  notice.showPending(pending.attempt, progress);
}

function render(fresh, mine) {
  if (stored && fresh.created !== stored.created) {
    undo = null;
    notice.show({ problem: "This session was deleted, and another was started under its name. You now see the new one." });
  }
  stored = fresh;
  byId("loading").hidden = true;
  byId("content").hidden = false;
  setText("verdict", stored.verdict);
  renderForm();
  const given = draft.describe(stored.given);
  setText("suggestion", draft.describe(stored.design) || "none yet");
  setText("suggested-for", given && draft.describe(stored.design) ? `for ${given}` : "");
  setText("advice", stored.advice);
  place(byId("standing-slot"), stored.standing);
  renderTables(mine);
  showFigures(stored, mine);
  showPaper(stored);
  steady();
}

/** Rows stay still under the pointer, unless the person's own action changed them. */
function renderTables(mine) {
  for (const [id, html] of [["runs", stored.in_progress], ["record", stored.record]]) {
    const slot = byId(`${id}-slot`);
    if (mine || !isHeld(slot)) {
      place(slot, html);
      slot.created = stored.created;
      if (id === "record") view.top = stored.top;
    }
    const behind = slot.html !== html || (id === "record" && !view.page && view.top < stored.recorded);
    setText(`${id}-paused`, behind ? "There is news. The table waits while you point at it." : "");
  }
  byId("runs-tools").hidden = !Object.keys(stored.runs).length;
  byId("newer").hidden = view.page === 0;
  byId("older").hidden = !stored.older;
}

// What is shown

function renderForm() {
  draft.fill(settingOf(stored), draft.build(stored.fields));
  draft.offerLabels(stored.labels);
  // Someone may be measuring at the setting in the form, so a new suggestion never replaces it.
  if (draft.isBlank("design") && draft.isFree()) draft.fill(stored.design);
  // The suggestion is always for the given values in the form. A viewer has none, and follows the record.
  if (document.body.matches(".read-only")) draft.fill(stored.given);
  else view.given = { ...draft.read("given"), ...view.given };
  compare();
}

const settingOf = ({ design, given }) => ({ ...design, ...given });
const runInForm = () => Object.keys(stored.runs).find((number) => draft.shows(settingOf(stored.runs[number])));

/** Says how the form stands to what is stored. */
function compare() {
  const run = runInForm();
  const differs = "The reading will be recorded at the setting in this form, which is not the suggested one.";
  setText("differs-text", run ? `This form has run ${run}, which is in progress.` : differs);
  byId("differs").hidden = draft.shows(stored.design);
  const others = stored.recorded > ownLatest && !draft.shows(stored.latest_given, stored.labels);
  setText("others-text", `The latest reading was at ${draft.describe(stored.latest_given)}.`);
  byId("others").hidden = !others;
}

function chooseGiven() {
  ownLatest = stored.recorded;
  compare();
  look({ given: draft.read("given") });
}

function setSetting(values) {
  draft.fill(values);
  draft.release();
  chooseGiven();
  draft.focus();
}

byId("fields").oninput = compare;
byId("fields").onchange = ({ target }) => target.dataset.part === "given" && chooseGiven();
byId("adopt").onclick = () => setSetting(stored.design);
byId("follow").onclick = () => setSetting(stored.latest_given);

// What is pending

/** Says so, if an earlier change is still on its way. */
function isBusy(inForm) {
  if (pending.attempt) notice.show({ problem: "This was not sent, because the last change is not settled yet.", inForm });
  return Boolean(pending.attempt);
}

function change(call, request, about) {
  if (isBusy(about.inForm)) return;
  undo = null;
  notice.show({ inForm: about.inForm });
  pending.begin(call, { created: stored.created, ...request }, about);
}

function record(reading) {
  const summary = `${draft.describe(reading.responses)} at ${draft.describe(settingOf(reading))}`;
  change("observe", reading, { summary, inForm: true, run: runInForm() });
}

byId("entry").onsubmit = (event) => {
  event.preventDefault();
  if (draft.isBlank("responses")) {
    // Enter in another field only moves on, and a second Enter after a reading means nothing.
    const movingOn = ["design", "given"].includes(document.activeElement.dataset.part);
    if (!movingOn && !pending.attempt) notice.show({ problem: "There is no response to record. Type the reading first.", inForm: true });
  } else if (!isBusy(true)) {
    record(draft.take());
  }
  draft.focus();
};

function onStored(attempt, receipt) {
  undo = receipt.undo && { ...receipt.undo, created: attempt.request?.created ?? stored.created, inForm: attempt.inForm };
  const late = attempt.lost ? " The first answer was lost, but it counts once. Do not enter it again." : "";
  notice.show({ receipt: receipt.text + late, undo, inForm: attempt.inForm });
  attempt.done?.();
  if (attempt.call === "observe") {
    ownLatest = stored.recorded;
    // Someone who is entering a batch goes on with it.
    const [next] = attempt.run ? Object.values(stored.runs) : [];
    if (draft.isFree()) draft.fill(next ? settingOf(next) : stored.design);
    if (draft.isFree() && next) chooseGiven();
  } else if (attempt.inForm && receipt.setting && draft.isFree()) {
    setSetting(settingOf(receipt.setting));
  }
  compare();
  if (["observe", "import"].includes(attempt.call) && (view.page || view.top < stored.recorded)) look({ page: 0, top: 0 });
}

/** Gives a reading that was not stored back to the form, unless the next has been begun there. */
function giveBack({ call, request }) {
  if (call !== "observe" || !request || !draft.isFree()) return;
  draft.putBack(request);
  chooseGiven();
}

function onRefused(attempt, error) {
  giveBack(attempt);
  notice.show({ problem: `Not stored: ${attempt.summary}. ${error.message}`, inForm: attempt.inForm });
  attempt.failed?.(error);
}

async function onDoubted(attempt, doubts) {
  giveBack(attempt);
  const mends = doubts.filter(({ instead }) => instead);
  const mended = Object.fromEntries(mends.map((doubt) => [doubt.name, doubt.instead]));
  const answers = ["Go back", "Record it as typed", ...(mends.length === doubts.length ? [`Record it with ${draft.describe(mended)}`] : [])];
  const question = [element("h2", {}, "Is this right?"), ...doubts.map(({ text }) => paragraph(text)), paragraph(`The reading: ${attempt.summary}.`)];
  const answer = await ask(question, answers);
  if (answer < 1) {
    notice.show({ problem: `Not stored: ${attempt.summary}. ${doubts[0].text}`, inForm: true });
    return draft.focus(doubts[0].name);
  }
  const { request } = attempt;
  draft.take();
  if (answer === 2) setSetting(mended);
  record({ ...request, given: { ...request.given, ...(answer === 2 && mended) }, sure: true });
  draft.focus();
}

byId("resend").onclick = () => pending.send();
byId("discard").onclick = () => pending.discard();

const VERBS = { retract: "the retraction of reading", accept: "the acceptance of reading", abandon: "the end of run" };

function changeNumbered({ call, numbers, created, inForm }) {
  const summary = `${VERBS[call]} ${numbers[0]}${numbers.length > 1 ? ` and ${numbers.length - 1} more` : ""}`;
  change(call, { numbers, created }, { summary, inForm });
}

byId("undo").onclick = () => changeNumbered(undo);

for (const slot of document.querySelectorAll(".steady")) {
  slot.onclick = ({ target: { dataset } }) => {
    const run = dataset.call === "enter" && stored.runs[dataset.number];
    if (run) setSetting(settingOf(run));
    // The rows may be older than `stored`, and even those of a session that has been deleted.
    else if (dataset.call in VERBS) changeNumbered({ call: dataset.call, numbers: [+dataset.number], created: slot.created });
  };
}

byId("newer").onclick = () => look({ page: Math.max(0, view.page - 1) });
byId("older").onclick = () => look({ page: view.page + 1 });
watchPointer(() => byId("record-paused").textContent + byId("runs-paused").textContent && look());
onToken(() => look());
connectTools({ name, change, changeNumbered, stored: () => stored });

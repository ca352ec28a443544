// All that a person does with a session besides typing readings: tables, batches, the file, and saving.
import { ask, byId, download, element, onFile, paragraph, setText } from "./common.js";
import * as draft from "./draft.js";
import { editor } from "./editor.js";
import * as notice from "./notice.js";
import { post, reporting } from "./server.js";
import { place } from "./slots.js";

/** `session` has: name, stored(), change(call, request, about) and changeNumbered(action). */
export function connectTools(session) {
  for (const connect of [panels, saving, table, batch, amendment, deletion]) connect(session);
}

const complain = (error) => notice.show({ problem: error.message });
const tabs = () => document.querySelectorAll("#tools [aria-controls]");

/** Shows one panel, or none. */
function open(id) {
  for (const tab of tabs()) {
    const panel = byId(tab.getAttribute("aria-controls"));
    panel.hidden = panel.id !== id;
    tab.ariaExpanded = !panel.hidden;
    if (!panel.hidden) panel.dispatchEvent(new Event("open"));
  }
}

function panels() {
  for (const tab of tabs()) tab.onclick = () => open(tab.ariaExpanded === "true" ? "" : tab.getAttribute("aria-controls"));
}

function saving({ name, stored }) {
  for (const button of document.querySelectorAll("[data-save]")) {
    button.onclick = async () => {
      const request = { name, given: stored()?.given ?? {}, wells: +byId("wells").value };
      button.disabled = true;
      await post(`page/${button.dataset.save}`, request).then(({ text }) => download(name + button.dataset.suffix, text), complain);
      button.disabled = false;
    };
  }
}

/** Resolves to a file as the server takes it, with its bytes in base 64. */
const packed = (file) =>
  new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ filename: file.name, content: reader.result.split(",")[1] ?? "" });
    reader.readAsDataURL(file);
  });

/** Reads lines of NAME=VALUE. */
function pairs(id) {
  const lines = byId(id).value.split("\n").filter((line) => line.trim());
  const found = lines.map((line) => line.match(/^(.+?)=(.*)$/)?.slice(1).map((part) => part.trim()));
  if (!found.every(Boolean)) throw new Error(`Write each option as NAME=VALUE, not ${lines[found.indexOf(undefined)]}.`);
  return Object.fromEntries(found);
}

function table({ name, change }) {
  let file = null;
  let layout = null;
  // Counts previews, so that a slow one cannot replace a later one.
  let latest = 0;

  function clear(state) {
    latest += 1;
    place(byId("preview"), "");
    byId("table-choices").replaceChildren();
    setText("table-state", state);
    setText("table-problem", "");
  }

  function choice(text, request, className) {
    const done = () => {
      file = null;
      useLayout(null);
      clear("");
      open("");
    };
    const onclick = () => change("import", request, { summary: `the table ${request.table.filename}`, done, failed: preview });
    return element("button", { type: "button", className, onclick }, text);
  }

  async function preview() {
    if (!file) return;
    clear(`Reading ${file.filename}…`);
    const turn = latest;
    try {
      const upload = { ...file, layout, columns: pairs("table-columns"), only: pairs("table-only"), units: pairs("table-units") };
      const { html, digest, total, known, alike } = await post("page/preview", { name, table: upload });
      if (turn !== latest) return;
      const request = { table: upload, digest };
      const choices = known || alike
        ? [choice("Add them all, as new measurements", request, "")]
        : [choice(`Add ${total.toLocaleString()} reading${total > 1 ? "s" : ""}`, request, "primary")];
      if (known && known < total) choices.unshift(choice(`Add only the ${total - known} new`, { ...request, rows: "new" }, "primary"));
      place(byId("preview"), html);
      byId("table-choices").append(...choices);
    } catch (error) {
      if (turn !== latest) return;
      setText("table-problem", error.message);
      byId("table-options").open ||= error.message.includes(" --");
    }
    setText("table-state", file.filename);
  }

  function useLayout(chosen) {
    layout = chosen;
    Object.assign(byId("table-no-layout"), { hidden: !layout, textContent: `Stop using ${layout?.filename}` });
    preview();
  }

  onFile("table-file", async (chosen) => {
    file = await packed(chosen);
    preview();
  });
  onFile("table-layout", async (chosen) => useLayout(await packed(chosen)));
  byId("table-no-layout").onclick = () => useLayout(null);
  for (const box of byId("table-options").querySelectorAll("textarea")) box.onchange = preview;
}

function batch({ change, changeNumbered, stored }) {
  byId("batch-panel").onsubmit = (event) => {
    event.preventDefault();
    const count = byId("batch-count").valueAsNumber;
    change("reserve", { count, given: draft.read("given") }, { summary: `a batch of ${count}`, done: () => open("") });
  };
  byId("abandon-all").onclick = async () => {
    const { runs, created } = stored();
    const numbers = Object.keys(runs).map(Number);
    const answer = await ask([paragraph(`Abandon all ${numbers.length} runs in progress?`)], ["Keep them", "Abandon them"]);
    if (answer === 1) changeNumbered({ call: "abandon", numbers, created });
  };
}

function amendment({ name, change }) {
  const spec = editor("spec");
  // The stored file that the text in the box began as.
  let base = "";

  const load = () =>
    reporting("amend-problem", async () => {
      const { text } = await post("page/file", { name });
      if (await spec.offer(text, "the current file")) base = text;
    });
  byId("amend-panel").addEventListener("open", () => spec.edited || load());
  byId("amend-reload").onclick = load;
  onFile("amend-file", async (file) => spec.offer(await file.text(), file.name));

  byId("amend-panel").onsubmit = (event) => {
    event.preventDefault();
    const { text } = spec;
    const done = () => {
      if (spec.text !== text) return void (base = text);
      spec.set(text);
      open("");
    };
    change("amend", { spec: text, base }, { summary: "the amended file", done, failed: (error) => spec.point(error.message) });
  };
}

function deletion({ name, stored }) {
  byId("delete-panel").addEventListener("open", () => {
    const { created, recorded } = stored();
    setText("delete-count", recorded.toLocaleString());
    byId("delete-panel").onsubmit = (event) => {
      event.preventDefault();
      reporting("delete-problem", async () => {
        await post("page/delete", { name, created, confirm: byId("delete-name").value });
        location.href = "./";
      });
    };
  });
}

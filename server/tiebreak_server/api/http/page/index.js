import { byId, element, keep, keepingFocus, onFile, setText } from "./common.js";
import { editor } from "./editor.js";
import { onToken, post, reporting } from "./server.js";

const address = (name) => `session?${new URLSearchParams({ name })}`;
// The token of each page of the list, up to the one in view.
const pages = [""];
let shown = null;

function row(session) {
  const link = element("a", { href: address(session.name), id: `open ${session.name}` }, session.name);
  const changed = new Date(session.update_time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const cells = [link, session.observations.toLocaleString(), session.message, changed];
  return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
}

async function list() {
  const reply = await post("v1/list_sessions", { page_size: 50, page_token: pages.at(-1) });
  if (JSON.stringify(reply) === JSON.stringify(shown)) return;
  shown = reply;
  keepingFocus(() => byId("sessions").tBodies[0].replaceChildren(...reply.sessions.map(row)));
  byId("sessions").hidden = !reply.sessions.length;
  byId("none").hidden = reply.sessions.length > 0;
  byId("previous").hidden = pages.length === 1;
  byId("more").hidden = !reply.next_page_token;
}

const refresh = keep(2, () => reporting("trouble", list));

byId("more").onclick = () => {
  if (pages.at(-1) !== shown.next_page_token) pages.push(shown.next_page_token);
  refresh();
};
byId("previous").onclick = () => {
  if (pages.length > 1) pages.pop();
  refresh();
};

const spec = editor("spec");
let examples = {};

async function load(text, source, example = "") {
  const taken = await spec.offer(text, source);
  byId("example").value = taken ? example : "";
  if (taken) setText("source", `From ${source}.`);
}

onFile("file", async (file) => load(await file.text(), file.name));
byId("example").onchange = ({ target: { value } }) => value && load(examples[value], `the example ${value}`, value);

async function offerExamples() {
  ({ examples } = await post("page/examples"));
  byId("example").replaceChildren(new Option("Choose…", ""), ...Object.keys(examples).map((name) => new Option(name)));
}
reporting("problem", offerExamples);
onToken(() => reporting("problem", offerExamples));

byId("start").onsubmit = async (event) => {
  event.preventDefault();
  const name = byId("name").value.trim();
  Object.assign(byId("submit"), { disabled: true, textContent: "Starting…" });
  const error = await reporting("problem", async () => {
    location.href = address((await post("page/start", { name, spec: spec.text })).name);
  });
  Object.assign(byId("submit"), { disabled: false, textContent: "Start" });
  if (!error) return;
  if (error.status === "ALREADY_EXISTS") byId("problem").append(" ", element("a", { href: address(name) }, "Open that one"));
  spec.point(error.message);
  byId("problem").scrollIntoView({ block: "nearest" });
};

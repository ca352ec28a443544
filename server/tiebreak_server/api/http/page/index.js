import { byId, element, keep, keepingFocus, post, reporting } from "./common.js";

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
  pages.push(shown.next_page_token);
  refresh();
};
byId("previous").onclick = () => {
  pages.pop();
  refresh();
};

byId("file").onchange = async ({ target }) => {
  if (!target.files.length) return;
  byId("example").value = "";
  byId("spec").value = await target.files[0].text();
};

byId("start").onsubmit = (event) => {
  event.preventDefault();
  reporting("problem", async () => {
    const request = { name: byId("name").value.trim(), spec: byId("spec").value };
    location.href = address((await post("v1/open_session", request)).name);
  });
};

reporting("problem", async () => {
  const { examples } = await post("page/examples");
  byId("example").append(...Object.keys(examples).map((name) => new Option(name, name)));
  byId("example").onchange = ({ target }) => {
    byId("file").value = "";
    byId("spec").value = examples[target.value] ?? "";
  };
});

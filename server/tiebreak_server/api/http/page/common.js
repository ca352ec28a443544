export const byId = (id) => document.getElementById(id);

/** Returns a new element. Strings among `children` stay text. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Leaves unchanged text alone, so that a screen reader does not say it again. */
export function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

export const sleep = (seconds) => new Promise((resume) => setTimeout(resume, 1000 * seconds));

let asking = null;

/** Resolves once the user has given a token, which only this tab keeps. */
function askForToken(message) {
  asking ??= new Promise((resolve) => {
    const input = element("input", { type: "password", required: true, pattern: "[ -~]+" });
    const form = element(
      "form",
      { method: "dialog" },
      element("p", {}, message),
      element("label", {}, "Token ", input),
      element("button", { className: "primary" }, "Sign in"),
    );
    const dialog = document.body.appendChild(element("dialog", {}, form));
    form.onsubmit = () => sessionStorage.setItem("token", input.value.trim());
    dialog.onclose = () => {
      dialog.remove();
      asking = null;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

/** Posts JSON and returns the reply, or throws an Error with the server's message. */
export async function post(path, request = {}) {
  const headers = { "Content-Type": "application/json" };
  const token = sessionStorage.getItem("token");
  if (token) headers.Authorization = `Bearer ${token}`;
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(request) }).catch(() => {
    throw new Error("The server does not answer. Is `tiebreak serve` running?");
  });
  const reply = await response.json();
  if (response.status === 401) {
    await askForToken(token ? "That token is wrong." : "This server needs its token.");
    return post(path, request);
  }
  if (!response.ok) throw new Error(reply.error.message);
  return reply;
}

/** Runs `work`, and shows its error, or none, in the element `id`. */
export async function reporting(id, work) {
  try {
    await work();
    setText(id, "");
  } catch (error) {
    if (byId(id).textContent === error.message) return;
    setText(id, error.message);
    byId(id).scrollIntoView({ block: "nearest" });
  }
}

/** Runs `work` again and again while the tab is in view. Returns a function that runs it now. */
export function keep(seconds, work) {
  let wake = () => {};
  let due = false;
  (async () => {
    for (;;) {
      due = false;
      if (!document.hidden) await work();
      if (!due) await Promise.race([sleep(seconds), new Promise((resume) => (wake = resume))]);
    }
  })();
  return () => {
    due = true;
    wake();
  };
}

/** Runs `change`, and gives the focus back to the element of the same id if it was replaced. */
export function keepingFocus(change) {
  const { id } = document.activeElement;
  change();
  if (id) byId(id)?.focus({ preventScroll: true });
}

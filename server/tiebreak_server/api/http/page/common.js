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

/**
 * Shows `content` above one button for each of `answers`. Resolves to the index of the answer, or to
 * -1 for Escape. Enter gives the first, so that must be the one that loses nothing.
 */
export function ask(content, answers) {
  const buttons = answers.map((text, value) => element("button", { value, className: value ? "" : "primary" }, text));
  for (const button of buttons.slice(1)) button.formNoValidate = true;
  const form = element("form", { method: "dialog" }, ...content, element("div", { className: "buttons" }, ...buttons));
  const dialog = document.body.appendChild(element("dialog", {}, form));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue ? +dialog.returnValue : -1);
    };
  });
}

export const paragraph = (text) => element("p", {}, text);

/** Runs `work` again and again while the tab is in view. Returns a function that runs it now. */
export function keep(seconds, work) {
  let wake = () => {};
  let waiting = [];
  (async () => {
    for (;;) {
      const served = waiting;
      waiting = [];
      if (served.length || !document.hidden) await work();
      for (const resume of served) resume();
      if (!waiting.length) await Promise.race([sleep(seconds), new Promise((resume) => (wake = resume))]);
    }
  })();
  return () =>
    new Promise((resume) => {
      waiting.push(resume);
      wake();
    });
}

/** Runs `change`, and gives the focus back to the element of the same id if it was replaced. */
export function keepingFocus(change) {
  const { id } = document.activeElement;
  change();
  if (id) byId(id)?.focus({ preventScroll: true });
}

/** Calls `use` with each file that is chosen, even if it is the same file again, since mended. */
export function onFile(id, use) {
  byId(id).onchange = async ({ target }) => {
    const [file] = target.files;
    if (!file) return;
    const copy = new File([await file.arrayBuffer()], file.name);
    target.value = "";
    use(copy);
  };
}

export function download(filename, text) {
  const href = URL.createObjectURL(new Blob([text]));
  element("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// The second half of a double click, or a key held down, would press whatever took a button's place.
const swallow = (event) => {
  event.preventDefault();
  event.stopPropagation();
};
addEventListener("click", (e) => e.detail > 1 && e.target.closest("button:not(.pager)") && swallow(e), true);
addEventListener("keydown", (e) => e.repeat && e.key === "Enter" && e.target.tagName !== "TEXTAREA" && swallow(e), true);

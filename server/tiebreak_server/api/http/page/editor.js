// A box for an experiment file, with the line numbers that errors refer to.
import { ask, byId, element, paragraph } from "./common.js";

export function editor(id) {
  const box = byId(id);
  const gutter = element("pre", { className: "gutter", ariaHidden: "true" });
  box.before(gutter);
  // The text as it was last put in the box. Anything else is the person's own work.
  let loaded = "";

  function number() {
    gutter.textContent = box.value.split("\n").map((_, index) => index + 1).join("\n") + "\n\n";
    gutter.scrollTop = box.scrollTop;
  }
  box.oninput = number;
  box.onscroll = () => (gutter.scrollTop = box.scrollTop);
  number();

  return {
    get text() {
      return box.value;
    },
    get edited() {
      return box.value !== loaded && box.value.trim() !== "";
    },
    set(text) {
      box.value = text;
      loaded = box.value;
      number();
    },
    /** Sets the text, unless the person would rather keep their own. Resolves to true if it did. */
    async offer(text, source) {
      const question = paragraph(`Replace what you wrote in the box with ${source}?`);
      if (this.edited && (await ask([question], ["Keep my text", "Replace it"])) !== 1) return false;
      this.set(text);
      return true;
    },
    /** Selects the line that an error names, if it names one. */
    point(message) {
      const line = +message.match(/\bline (\d+)/)?.[1];
      const lines = box.value.split("\n");
      if (!(line <= lines.length)) return;
      const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
      box.focus({ preventScroll: true });
      box.setSelectionRange(start, start + lines[line - 1].length);
      box.scrollTo(0, (box.scrollHeight * (line - 4)) / lines.length);
    },
  };
}

// What is shown: the form for the next reading. Its fields hold text, and that text is what is sent.
import { byId, element } from "./common.js";

let fields = [];
let layout = "";
// True once the person has typed since the last reading left the form.
let touched = false;

const within = (part) => fields.filter((field) => field.part === part);

const LONGEST_LIST = 12;

/** A list too long to read, such as a sweep, is given by its ends. */
function shortened(name, text) {
  if (!fields.some((field) => field.name === name && field.listed)) return text;
  const items = text.trim().split(/,?\s+/);
  return items.length > LONGEST_LIST ? `[${items[0]}, …, ${items.at(-1)}] (${items.length} values)` : `[${items.join(", ")}]`;
}

export const describe = (values) =>
  Object.entries(values).filter(([, text]) => text.trim()).map(([name, text]) => `${name} = ${shortened(name, text)}`).join(", ");

/** Makes one input for each field, unless the form has them. What was typed in them stays. */
export function build(wanted) {
  if (JSON.stringify(wanted) === layout) return [];
  layout = JSON.stringify(wanted);
  const earlier = new Map(fields.map(({ name, input }) => [name, input.value]));
  fields = wanted.map((field, index) => {
    const input = field.choices.length
      ? element("select", {}, ...field.choices.map((choice) => new Option(choice, choice)))
      : element(field.listed ? "textarea" : "input", { autocomplete: "off", placeholder: field.hint, spellcheck: false, autocapitalize: "off" });
    Object.assign(input, { id: `field-${index}`, value: earlier.get(field.name) ?? "" });
    input.dataset.part = field.part;
    return { ...field, input, list: element("datalist", { id: `labels-${index}` }) };
  });
  const labelled = ({ part, name, input, list, listed }) =>
    element("div", { className: listed ? `${part} listed` : part }, element("label", { htmlFor: input.id }, name), input, list);
  byId("fields").replaceChildren(...fields.map(labelled));
  fit();
  return fields.filter(({ name }) => !earlier.has(name));
}

/** Widens each field to its text, so that no digit is out of sight. */
function fit() {
  for (const { input } of fields) input.parentNode.style.minWidth = `min(100%, ${input.value.length + 4}ch)`;
}

export function offerLabels(labels) {
  for (const { name, input, list } of within("given")) {
    const offered = Object.hasOwn(labels, name) ? labels[name] : [];
    if (offered.join() === [...list.options].map((option) => option.value).join()) continue;
    list.replaceChildren(...offered.map((label) => new Option("", label)));
    input.setAttribute("list", list.id);
  }
}

/** Sets the fields that `values` names. */
export function fill(values, chosen = fields) {
  for (const { name, input } of chosen) if (Object.hasOwn(values, name)) input.value = values[name];
  fit();
}

/** Returns one part of the form, by name. A choice keeps its spaces, and a list its empty lines. */
export const read = (part) =>
  Object.fromEntries(within(part).map(({ name, input, choices, listed }) => [name, choices.length || listed ? input.value : input.value.trim()]));

export const isBlank = (part) => !Object.values(read(part)).some((text) => text.trim());

/** Returns true if the form has these values. 7.0 and 7 are the same number, but not the same label. */
export const shows = (values, labels = {}) =>
  fields.every(({ name, input, choices }) => {
    if (!Object.hasOwn(values, name) || input.value === values[name]) return true;
    return !choices.length && !Object.hasOwn(labels, name) && input.value.trim() !== "" && +input.value.replace(",", ".") === +values[name];
  });

/** Returns the whole reading, and clears its responses to make room for the next. */
export function take() {
  const reading = { design: read("design"), given: read("given"), responses: read("responses"), note: byId("note").value };
  for (const { input } of within("responses")) input.value = "";
  byId("note").value = "";
  touched = false;
  return reading;
}

/** Nothing but the person themselves changes a form in which they have begun the next reading. */
export const isFree = () => !touched && isBlank("responses");

export function putBack({ design, given, responses, note }) {
  fill({ ...design, ...given, ...responses });
  byId("note").value = note;
}

export function focus(name) {
  const field = fields.find((other) => other.name === name) ?? within("responses")[0];
  field.input.focus();
}

byId("fields").addEventListener("input", ({ target }) => {
  // A given value is for the next suggestion, which may still fill the setting.
  touched ||= target.dataset.part === "design";
  fit();
});

/** Marks the form as the page's to fill again, as when the person asks for a setting. */
export const release = () => (touched = false);

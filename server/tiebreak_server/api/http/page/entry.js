// The form in which a person types a reading.
import { byId, element } from "./common.js";

const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const rounded = (value) => (typeof value === "number" ? `${+value.toPrecision(6)}` : value);

let fields = [];
let layout = "";

export const describe = (values) =>
  Object.entries(values).map(([name, value]) => `${name} = ${rounded(value)}`).join(", ");

/** Makes one input for each field, unless the form already has them. Returns true if it did. */
export function build(wanted, onGiven, onDesign) {
  if (JSON.stringify(wanted) === layout) return false;
  layout = JSON.stringify(wanted);
  fields = wanted.map((field) => {
    const input = field.choices.length
      ? element("select", {}, ...field.choices.map((choice) => new Option(choice, choice)))
      : element("input", { autocomplete: "off", placeholder: field.hint });
    if (field.part === "given") input.onchange = onGiven;
    if (field.part === "design") input.oninput = onDesign;
    return { ...field, input };
  });
  const label = ({ part, name, input }) =>
    element("label", { className: part === "responses" ? "response" : "" }, name, input);
  byId("fields").replaceChildren(...fields.map(label));
  return true;
}

const within = (part) => fields.filter((field) => field.part === part);

export function fill(part, values) {
  for (const field of within(part)) {
    field.exact = Object.hasOwn(values, field.name) ? values[field.name] : "";
    field.input.value = rounded(field.exact);
  }
}

/** Text that is not plainly a number is sent as it is, for the server to read or refuse. */
function valueOf({ name, input, exact, labelled }) {
  if (input.value === rounded(exact)) return exact;
  if (labelled) return input.value.trim();
  const text = input.value.trim().replace("\u2212", "-");
  if (/^[<>]?\s*[+-]?[1-9]\d{0,2},\d{3}$/.test(text)) {
    throw new Error(`${name}: write ${text.replace(",", "")} or ${text.replace(",", ".")}, not ${text}.`);
  }
  const pointed = text.replace(",", ".");
  return NUMBER.test(pointed) && Number.isFinite(+pointed) ? +pointed : pointed;
}

/** Returns one part of the form by name, without its empty fields. */
export function read(part) {
  const filled = within(part).filter(({ input }) => input.value.trim());
  return Object.fromEntries(filled.map((field) => [field.name, valueOf(field)]));
}

export const shows = (design) =>
  Object.entries(design).every(([name, value]) =>
    within("design").some((field) => field.name === name && field.input.value === rounded(value)),
  );

export const focusResponse = () => within("responses")[0].input.focus();

// Calls to the server, and the token that they carry, which only this tab keeps.
import { ask, byId, element, paragraph, setText } from "./common.js";

/** The server found fault with the request, and changed nothing. Any other error says nothing of its fate. */
export class Refusal extends Error {
  constructor({ status, message }) {
    super(message);
    this.status = status;
  }
}

const REFUSALS = [400, 404, 409, 413];
let asking = null;

function askForToken(message, ...otherAnswers) {
  const input = element("input", { type: "password", required: true, pattern: "[ -~]+" });
  asking ??= ask([paragraph(message), element("label", {}, "Token ", input)], ["Sign in", ...otherAnswers]).then((answer) => {
    if (answer === 0) sessionStorage.setItem("token", input.value.trim());
    asking = null;
  });
  return asking;
}

/** Calls `changed` after the person has taken another token, which may be allowed more or less. */
export function onToken(changed) {
  byId("sign-in").onclick = () => askForToken("Give another token.", "Cancel").then(changed);
}

/** Posts JSON and returns the reply. */
export async function post(path, request = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  let response, reply;
  try {
    response = await fetch(path, { method: "POST", headers, body: JSON.stringify(request) });
    reply = await response.json();
  } catch {
    throw new Error("The server does not answer. Is `tiebreak serve` running?");
  }
  if (response.status === 401) {
    if (token === sessionStorage.getItem("token")) {
      await askForToken(token ? "That token is wrong." : "This server needs its token.");
    }
    return post(path, request);
  }
  if (!response.ok) throw REFUSALS.includes(response.status) ? new Refusal(reply.error) : new Error(reply.error.message);
  if ("may_write" in reply) {
    document.body.classList.toggle("read-only", !reply.may_write);
    byId("sign-in").hidden = !token;
  }
  return reply;
}

/** Runs `work`, and shows its error, or none, in the element `id`. Returns the error. */
export async function reporting(id, work) {
  try {
    await work();
    setText(id, "");
  } catch (error) {
    setText(id, error.message);
    return error;
  }
}

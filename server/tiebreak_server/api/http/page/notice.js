// What became of the person's last action. Only their next action replaces it.
import { byId, setText } from "./common.js";

/** A notice about the form stays in the form. Any other floats, to be seen wherever the page is scrolled. */
export function show({ receipt = "", undo = null, problem = "", inForm = false } = {}) {
  inForm &&= !document.body.matches(".read-only");
  setText("receipt", receipt);
  setText("problem", problem);
  byId("undo").hidden = !undo;
  setText("undo", undo?.label ?? "");
  const home = byId(inForm ? "form-notice" : "floating-notice");
  if (byId("notice").parentNode !== home) home.append(byId("notice"));
  byId("dismiss").hidden = inForm || !(receipt || problem);
  if (inForm && problem) byId("problem").scrollIntoView({ block: "nearest" });
}

const PHASES = {
  sending: ({ summary }, progress) => `Saving ${summary}… ${progress}`,
  unknown: ({ summary }) =>
    `No answer yet about ${summary}. It may have been stored, so do not enter it again. ` +
    "This page will find out when the server answers, even after a reload.",
  unsent: ({ summary, cause = "" }) => `Not stored: ${summary}. ${cause}`,
};

export function showPending(attempt, progress) {
  byId("pending").hidden = !attempt && !progress;
  byId("pending").className = attempt?.phase ?? "sending";
  const text = attempt ? PHASES[attempt.phase](attempt, progress) : progress && `The server is at work. ${progress}`;
  setText("pending-text", text.trim());
  byId("resend").hidden = !(attempt?.phase === "unsent" && attempt.request);
  byId("discard").hidden = attempt?.phase !== "unsent";
}

byId("dismiss").onclick = () => show();

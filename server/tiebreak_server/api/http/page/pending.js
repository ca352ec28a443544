// What is pending: the one change that has left the page, and is not yet known to be stored.
//
// It keeps its request id, in the browser's storage, until the server either refuses it or shows it
// in the log. So it outlasts a lost reply and a reload, and however often it is sent, it counts once.
// Every new action has a new id, even if its content is the same.
//
//   sending ──no answer──▶ unknown ──not in the log──▶ sending (once, if recent), or else unsent
//
// A receipt ends any phase. A refusal or a doubt ends `sending`, and gives the change back to the form.
// If the form has no room for it, it stays here as `unsent`, until the person sends or discards it.
import { Refusal, post } from "./server.js";

const PREFIX = "pending ";
// After this long, the person may have entered the reading some other way, and must be asked.
const RECENT_MS = 10 * 60_000;
// The request itself may be what stops the server, so it is not sent for ever.
const MOST_SENDS = 2;
// A larger request, which can only be a table or a file, is remembered without its content.
const LARGEST_KEPT = 1_000_000;

export class Pending {
  attempt = null;

  /**
   * `on` has: changed(), answered(), hasRoom(attempt), and the outcomes stored(attempt, receipt),
   * refused(attempt, error) and doubted(attempt, doubts).
   */
  constructor(name, on) {
    this.name = name;
    this.on = on;
    this.#resume();
  }

  /** Takes up a change that an earlier visit left unsettled. */
  #resume() {
    const kept = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
    const attempt = kept.map((key) => JSON.parse(localStorage[key])).find(({ name }) => name === this.name);
    this.attempt = attempt ? { ...attempt, phase: "unknown", lost: true } : null;
  }

  /** `about` is what the page wants back with the outcome. Its `summary` names the change. */
  begin(call, request, about) {
    this.attempt = { ...about, name: this.name, call, request, id: crypto.randomUUID(), time: Date.now(), sends: 0 };
    return this.send();
  }

  #keep() {
    const { attempt } = this;
    const small = JSON.stringify(attempt.request).length <= LARGEST_KEPT;
    try {
      localStorage.setItem(PREFIX + attempt.id, JSON.stringify({ ...attempt, request: small ? attempt.request : null }));
    } catch (error) {
      // A full storage must not keep the change from the server.
      console.warn(error);
    }
    this.on.changed();
  }

  async send() {
    const { attempt } = this;
    Object.assign(attempt, { phase: "sending", sends: attempt.sends + 1 });
    this.#keep();
    let reply;
    try {
      reply = await post(`page/${attempt.call}`, { ...attempt.request, name: this.name, id: attempt.id });
    } catch (error) {
      if (error instanceof Refusal) return this.#turnDown(attempt, "refused", error, error.message);
      Object.assign(attempt, { phase: "unknown", lost: true, cause: error.message });
      return this.on.changed();
    }
    if (reply.doubts) return this.#turnDown(attempt, "doubted", reply.doubts, reply.doubts.map(({ text }) => text).join(" "));
    // The receipt normally comes with the state that follows from it, so that both appear together.
    await this.on.answered();
    this.#end(attempt, "stored", reply.receipt);
  }

  #turnDown(attempt, outcome, detail, cause) {
    if (attempt !== this.attempt || this.on.hasRoom(attempt)) return this.#end(attempt, outcome, detail);
    // Only the person sends it again, and they will have read the doubts by then.
    Object.assign(attempt, { phase: "unsent", cause, sends: MOST_SENDS });
    attempt.request.sure = outcome === "doubted";
    this.#keep();
  }

  /** Returns what to ask the log about. Give it back to `settle` with the answer. */
  inquiry() {
    return { attempt: this.attempt, phase: this.attempt?.phase };
  }

  settle({ attempt, phase }, receipt) {
    if (receipt) return this.#end(attempt, "stored", receipt);
    if (attempt !== this.attempt || phase !== "unknown" || attempt.phase !== "unknown") return;
    if (attempt.request && attempt.sends < MOST_SENDS && Date.now() - attempt.time < RECENT_MS) return void this.send();
    attempt.phase = "unsent";
    this.on.changed();
  }

  discard() {
    this.#end(this.attempt, "refused", new Error("It was discarded."));
  }

  #end(attempt, outcome, detail) {
    if (attempt !== this.attempt) return;
    localStorage.removeItem(PREFIX + attempt.id);
    this.attempt = null;
    this.on[outcome](attempt, detail);
    this.on.changed();
  }
}

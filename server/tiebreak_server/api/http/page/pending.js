// What is pending: the one change that has left the page, and is not yet known to be stored.
//
// It keeps its request id, in the browser's storage, until the server either refuses it or shows it
// in the log. So it outlasts a lost reply and a reload, and however often it is sent, it counts once.
// Every new action has a new id, even if its content is the same.
//
//   sending ──no answer──▶ unknown ──not in the log──▶ sending (once, if recent), or else unsent
//
// A receipt ends any phase. A refusal or a doubt ends `sending`, and the person may discard `unsent`.
import { Refusal, post } from "./server.js";

const PREFIX = "pending ";
// After this long, the person may have entered the reading some other way, and must be asked.
const RECENT_MS = 10 * 60_000;
// A larger request, which can only be a table or a file, is remembered without its content.
const LARGEST_KEPT = 200_000;

export class Pending {
  attempt = null;

  /** `on` has: changed(), stored(attempt, receipt), refused(attempt, error), doubted(attempt, doubts), answered(). */
  constructor(name, on) {
    this.name = name;
    this.on = on;
    this.#resume();
  }

  /** Takes up a change that an earlier visit left unsettled. */
  #resume() {
    const kept = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
    const attempt = kept.map((key) => JSON.parse(localStorage[key])).find(({ name }) => name === this.name);
    this.attempt = attempt ? { ...attempt, phase: "unknown", lost: true, resumed: true } : null;
  }

  /** `about` is what the page wants back with the outcome. Its `summary` names the change. */
  begin(call, request, about) {
    this.attempt = { ...about, name: this.name, call, request, id: crypto.randomUUID(), time: Date.now(), sends: 0 };
    return this.send();
  }

  async send() {
    const { attempt } = this;
    Object.assign(attempt, { phase: "sending", sends: attempt.sends + 1 });
    const small = JSON.stringify(attempt.request).length <= LARGEST_KEPT;
    localStorage.setItem(PREFIX + attempt.id, JSON.stringify({ ...attempt, request: small ? attempt.request : null }));
    this.on.changed();
    try {
      const reply = await post(`page/${attempt.call}`, { ...attempt.request, name: this.name, id: attempt.id });
      if (reply.doubts) return this.#end(attempt, "doubted", reply.doubts);
      // The receipt normally comes with the state that follows from it, so that both appear together.
      await this.on.answered();
      this.#end(attempt, "stored", reply.receipt);
    } catch (error) {
      if (error instanceof Refusal) return this.#end(attempt, "refused", error);
      Object.assign(attempt, { phase: "unknown", lost: true, cause: error.message });
      this.on.changed();
    }
  }

  /** Returns what to ask the log about. Give it back to `settle` with the answer. */
  inquiry() {
    return { attempt: this.attempt, phase: this.attempt?.phase };
  }

  settle({ attempt, phase }, receipt) {
    if (receipt) return this.#end(attempt, "stored", receipt);
    if (attempt !== this.attempt || phase !== "unknown" || attempt.phase !== "unknown") return;
    if (attempt.request && attempt.sends < 2 && Date.now() - attempt.time < RECENT_MS) return void this.send();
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

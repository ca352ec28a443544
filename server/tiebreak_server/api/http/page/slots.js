// Places in the page for HTML that the server has made, and escaped.
import { byId, keepingFocus } from "./common.js";

/** Puts HTML in a slot, keeping plots, scrolling and focus as they were. */
export function place(slot, html) {
  if (slot.html === html) return;
  slot.html = html;
  const fresh = document.createElement("template");
  fresh.innerHTML = html;
  const scrolled = [...slot.querySelectorAll(".scroll")].map((e) => [e.id, e.scrollLeft, e.scrollTop]);
  keepingFocus(() => {
    for (const old of slot.querySelectorAll(".plot")) {
      const successor = fresh.content.getElementById(old.id);
      if (successor) {
        old.dataset.figure = successor.dataset.figure;
        old.ariaLabel = successor.ariaLabel;
        successor.replaceWith(old);
      } else {
        Plotly.purge(old);
      }
    }
    slot.replaceChildren(fresh.content);
  });
  for (const [id, left, top] of scrolled) byId(id)?.scrollTo(left, top);
}

// A finger cannot hover, so a touch holds a table for this long.
const TOUCH_MS = 15_000;
// The slot whose buttons the person may be aiming at, and where its table lies in the page.
let held = null;
let onRelease = () => {};
let scrolled = scrollY;

const offset = (slot) => (slot.querySelector(".scroll") ?? slot).getBoundingClientRect().top + scrollY;

export const isHeld = (slot) => held?.slot === slot;

function hold(slot) {
  clearTimeout(held?.timer);
  if (isHeld(slot)) return;
  if (held) onRelease();
  held = slot && { slot, offset: offset(slot) };
  document.documentElement.style.overflowAnchor = slot ? "none" : "";
}

/** Notices when the pointer is on a table of buttons, and then keeps that table where it is on the screen. */
export function watchPointer(released) {
  onRelease = released;
  const follow = ({ target, pointerType }) => {
    hold(target.closest(".scroll")?.closest(".steady") ?? null);
    if (held && pointerType !== "mouse") held.timer = setTimeout(() => hold(null), TOUCH_MS);
  };
  addEventListener("pointermove", follow);
  addEventListener("pointerover", follow);
  document.documentElement.onmouseleave = () => hold(null);
  addEventListener("scroll", () => (scrolled = scrollY));
  new ResizeObserver(steady).observe(document.body);
}

/** Scrolls by as much as the things above the held table have grown. */
export function steady() {
  const moved = held ? offset(held.slot) - held.offset : 0;
  if (Math.abs(moved) < 1) return;
  held.offset += moved;
  scrollTo(scrollX, (scrolled += moved));
}

// Keeps the page up to date. The daemon draws it; this only fetches it and swaps what has changed.
"use strict";

const PAUSE_MS = 400;
const PATIENCE_MS = 4000;
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const form = /** @type {HTMLFormElement} */ (document.querySelector("form"));
const notice = /** @type {HTMLElement} */ (document.querySelector("#notice"));
const still = /** @type {HTMLInputElement} */ (document.querySelector("#still"));
let isPressed = false;
let isWanted = false;

/** @returns {URLSearchParams} */
function choices() {
  return new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
}

/** @param {string} html */
function show(html) {
  const fresh = document.createElement("template");
  fresh.innerHTML = html;
  const focused = document.activeElement?.getAttribute("data-key");
  const parts = [...fresh.content.children];
  parts.forEach((part, index) => {
    const old = main.children[index];
    if (!old) {
      main.append(part);
    } else if (!old.isEqualNode(part)) {
      const scrolled = old.querySelector(".wide")?.scrollLeft ?? 0;
      old.replaceWith(part);
      if (scrolled) part.querySelector(".wide")?.scrollTo(scrolled, 0);
    }
  });
  [...main.children].slice(parts.length).forEach((old) => old.remove());
  const again = focused && main.querySelector(`[data-key="${CSS.escape(focused)}"]`);
  if (again instanceof HTMLElement) again.focus({ preventScroll: true });
}

/** @param {string} text */
function warn(text) {
  if (notice.textContent !== text) notice.textContent = text;
  main.classList.toggle("stale", text !== "");
}

// Not while someone is clicking, or has selected text to copy.
function isInUse() {
  return isPressed || (!isWanted && (still.checked || getSelection()?.isCollapsed === false));
}

async function refresh() {
  if (!document.hidden && !isInUse()) {
    try {
      const reply = await fetch(`?${choices()}&part`, { signal: AbortSignal.timeout(PATIENCE_MS) });
      const text = await reply.text();
      if (reply.ok && !isInUse()) show(text);
      isWanted = false;
      warn(reply.ok ? "" : `Disconnected. ${text}`);
    } catch {
      warn("Disconnected. This is what was last seen; trying again.");
    }
  }
  setTimeout(refresh, PAUSE_MS);
}

addEventListener("pointerdown", () => (isPressed = true));
for (const event of ["pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(event, () => (isPressed = false));
}
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", (event) => {
  isWanted = event.target !== still;
  history.replaceState(null, "", `?${choices()}`);
});
// A token in the address is in a cookie by now.
history.replaceState(null, "", `?${choices()}`);
setTimeout(refresh, PAUSE_MS);

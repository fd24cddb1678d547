// Keeps the page up to date. The daemon draws it; this only fetches it and changes what differs.
"use strict";

const PAUSE_MS = 400;
const PATIENCE_MS = 4000;
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const form = /** @type {HTMLFormElement} */ (document.querySelector("form"));
const notice = /** @type {HTMLElement} */ (document.querySelector("#notice"));
const moment = /** @type {HTMLInputElement} */ (document.querySelector("[name=at]"));
const still = /** @type {HTMLInputElement | null} */ (document.querySelector("#still"));
let isPressed = false;
let isWanted = false;

/**
 * The page's address, which has no token: that is in a cookie by now.
 * @param {string} path
 * @param {string} at
 * @returns {string}
 */
function address(path = main.dataset.address ?? "/", at = moment.defaultValue) {
  const choices = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  if (at) choices.set("at", at);
  else choices.delete("at");
  return `${path}?${choices}`;
}

/**
 * What tells a block or a row from its neighbours.
 * @param {Node} node
 * @returns {string}
 */
function keyOf(node) {
  const keyed = node instanceof Element && node.matches("section, tr") ? node.querySelector("h2, a") : null;
  return node.nodeName + (keyed?.getAttribute("data-key") ?? keyed?.textContent ?? "");
}

/**
 * Nodes stay in place wherever they can, so that the focus, a scroll and a swipe all go on.
 * @param {Element} old
 * @param {Element} fresh
 */
function update(old, fresh) {
  // Rows don't come, go or move under the pointer or the focus.
  const isHeld = !isWanted && old.matches("tbody:is(:hover, :focus-within)");
  const unused = [...old.childNodes];
  const wanted = [...fresh.childNodes].map((part) => {
    const index = unused.findIndex((other) => keyOf(other) === keyOf(part));
    const [kept] = index < 0 ? [] : unused.splice(index, 1);
    if (kept instanceof Element) kept.classList.remove("gone");
    if (kept?.isEqualNode(part)) return kept;
    if (!(kept instanceof HTMLElement && part instanceof HTMLElement)) {
      if (kept) kept.replaceWith(part);
      return part;
    }
    for (const { name, value } of part.attributes) kept.setAttribute(name, value);
    if (!part.className) kept.removeAttribute("class");
    update(kept, part);
    return kept;
  });
  for (const gone of unused) {
    if (isHeld && gone instanceof Element) gone.classList.add("gone");
    else gone.remove();
  }
  if (isHeld) return;
  wanted.forEach((part, index) => {
    if (old.childNodes[index] !== part) old.insertBefore(part, old.childNodes[index] ?? null);
  });
}

/** @param {string} html */
function show(html) {
  const fresh = /** @type {HTMLElement} */ (new DOMParser().parseFromString(html, "text/html").querySelector("main"));
  Object.assign(main.dataset, fresh.dataset);
  update(main, fresh);
}

/** @param {string} trouble */
function warn(trouble) {
  const text = trouble || (main.dataset.notice ?? "");
  if (notice.textContent !== text) notice.textContent = text;
  notice.classList.toggle("mild", !trouble);
  main.classList.toggle("stale", trouble !== "");
}

// Not while someone is clicking, or has selected text to copy.
function isInUse() {
  return isPressed || (!isWanted && (still?.checked || getSelection()?.isCollapsed === false));
}

async function refresh() {
  if (main.dataset.final !== undefined) return;
  if (!document.hidden && !isInUse()) {
    try {
      const reply = await fetch(`${address()}&part`, { signal: AbortSignal.timeout(PATIENCE_MS) });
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

async function goToMoment() {
  const target = address("/", moment.value.trim());
  const reply = await fetch(`${target}&part`).catch(() => null);
  moment.setCustomValidity(reply?.ok === false ? await reply.text() : "");
  if (moment.reportValidity()) location.assign(target);
}

addEventListener("pointerdown", () => (isPressed = true));
for (const event of ["pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(event, () => (isPressed = false));
}
form.addEventListener("submit", (event) => event.preventDefault());
moment.addEventListener("keydown", (event) => event.key === "Enter" && goToMoment());
form.addEventListener("input", (event) => {
  moment.setCustomValidity("");
  isWanted = event.target !== still;
  history.replaceState(null, "", address());
});
history.replaceState(null, "", address());
setTimeout(refresh, PAUSE_MS);

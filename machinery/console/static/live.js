// Keeps the elements marked `data-live` up to date. Every page is complete without this.
// It never takes away the focus, a selection, an opened detail or anything typed.
"use strict";

const PAUSE_MS = 2000;
const CONTROLS = "a, button, summary";
const toggle = document.getElementById("live");
let paused = false;

function show(mode) {
  toggle.textContent = toggle.dataset.mode = mode;
}

function isInUse(region) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(region, true)) return true;
  return region.querySelector(":active, :is(input, select, textarea, pre):focus") !== null;
}

function identity(control) {
  return control.getAttribute("href") ?? control.id + control.textContent;
}

// Changes only the nodes that differ, so that the rest keep their focus and their scroll position.
function patch(old, fresh) {
  if (old.nodeName === "DETAILS" && fresh.nodeName === "DETAILS") fresh.open = old.open;
  if (old.isEqualNode(fresh)) return;
  const alike = old.hasChildNodes() && old.childNodes.length === fresh.childNodes.length;
  if (!alike || !old.cloneNode().isEqualNode(fresh.cloneNode())) return old.replaceWith(fresh);
  const children = [...fresh.childNodes];
  [...old.childNodes].forEach((child, index) => patch(child, children[index]));
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (paused) return;
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (!fresh || isInUse(region)) continue;
    const focused = region.contains(document.activeElement) && document.activeElement;
    patch(region, fresh);
    if (focused && !focused.isConnected) {
      const controls = [...document.getElementById(region.id).querySelectorAll(CONTROLS)];
      controls.find((it) => identity(it) === identity(focused))?.focus({ preventScroll: true });
    }
  }
}

async function keepLive() {
  if (!paused && !document.hidden) {
    const mode = await refresh().then(() => "Live", () => "Offline");
    if (!paused) show(mode);
  }
  setTimeout(keepLive, PAUSE_MS);
}

if (document.querySelector("[data-live]")) {
  toggle.hidden = false;
  toggle.addEventListener("click", () => show((paused = !paused) ? "Paused" : "Live"));
  setTimeout(keepLive, PAUSE_MS);
}

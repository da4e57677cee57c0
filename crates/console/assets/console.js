// The server renders every page. This keeps the open one up to date, and adds what plain HTML cannot do.
"use strict";

const REFRESH_MS = 500;
// A large config takes a while to translate, so a slow answer is not yet a lost one.
const ANSWER_TIMEOUT_MS = 5000;
// The stream of requests has an event at least every two seconds.
const TAIL_SILENCE_MS = 6000;
const MOST_ROWS = 500;

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
function element(id) {
  const found = document.getElementById(id);
  if (found === null) {
    throw new Error(`the page has no #${id}`);
  }
  return found;
}

/**
 * Changes only what differs, so that the focus and the selection stay where they are.
 * @param {Element} shown
 * @param {Element} fresh
 */
function patch(shown, fresh) {
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) {
      shown.removeAttribute(name);
    }
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) {
      shown.setAttribute(name, value);
    }
  }
  const oldChildren = [...shown.childNodes];
  const newChildren = [...fresh.childNodes];
  for (const [index, child] of newChildren.entries()) {
    const old = oldChildren[index];
    if (old === undefined) {
      shown.append(child);
    } else if (old.nodeName !== child.nodeName) {
      old.replaceWith(child);
    } else if (old instanceof Element && child instanceof Element) {
      patch(old, child);
    } else if (old.nodeValue !== child.nodeValue) {
      old.nodeValue = child.nodeValue;
    }
  }
  for (const old of oldChildren.slice(newChildren.length)) {
    old.remove();
  }
}

/** @param {boolean} isOffline */
function setOffline(isOffline) {
  element("offline").hidden = !isOffline;
  document.body.classList.toggle("offline", isOffline);
}

async function refresh() {
  const url = location.href;
  try {
    // A login that has run out answers with a redirect.
    const response = await fetch(url, { redirect: "error", signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const regions = page.querySelectorAll("[data-live]");
    setOffline(regions.length === 0);
    if (url === location.href) {
      for (const region of regions) {
        patch(element(region.id), region);
      }
    }
  } catch {
    setOffline(true);
  }
}

async function keepFresh() {
  if (!document.hidden) {
    await refresh();
  }
  setTimeout(keepFresh, REFRESH_MS);
}

/** @param {HTMLFormElement} form */
function filterWhileTyping(form) {
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    const query = new URLSearchParams();
    for (const [name, value] of new FormData(form)) {
      if (value !== "") {
        query.set(name, String(value));
      }
    }
    history.replaceState(null, "", query.size === 0 ? location.pathname : `?${query}`);
    void refresh();
  });
}

/** @param {HTMLElement} rows */
function followRequests(rows) {
  const state = element("tail-state");
  const pause = element("tail-pause");
  /** @type {EventSource | null} */
  let source = null;
  let watchdog = 0;

  /**
   * @param {string} text
   * @param {"good" | "problem" | "paused"} kind
   */
  function show(text, kind) {
    if (state.textContent !== text) {
      state.textContent = text;
      state.className = kind;
    }
  }

  function stop() {
    clearTimeout(watchdog);
    source?.close();
    source = null;
    pause.textContent = "Go on";
    pause.setAttribute("aria-pressed", "true");
  }

  function startAgain() {
    show("The connection is lost. Trying again.", "problem");
    stop();
    start();
  }

  function start() {
    pause.textContent = "Pause";
    pause.setAttribute("aria-pressed", "false");
    watchdog = setTimeout(startAgain, TAIL_SILENCE_MS);
    source = new EventSource(`/tail/events${location.search}`);
    source.addEventListener("error", () => show("The connection is lost. Trying again.", "problem"));
    source.addEventListener("failed", (event) => {
      stop();
      show(JSON.parse(event.data), "problem");
    });
    source.addEventListener("update", (event) => {
      clearTimeout(watchdog);
      watchdog = setTimeout(startAgain, TAIL_SILENCE_MS);
      /** @type {{ rows: string, state: string, isWhole: boolean }} */
      const update = JSON.parse(event.data);
      show(update.state, update.isWhole ? "good" : "problem");
      // The server has escaped all that a client chose.
      rows.insertAdjacentHTML("afterbegin", update.rows);
      while (rows.childElementCount > MOST_ROWS) {
        rows.lastElementChild?.remove();
      }
    });
  }

  pause.addEventListener("click", () => {
    if (source === null) {
      start();
    } else {
      stop();
      show("Paused", "paused");
    }
  });
  start();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    element("search").focus();
  }
}

function switchTheme() {
  const root = document.documentElement;
  const ofSystem = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || ofSystem) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

document.addEventListener("DOMContentLoaded", () => {
  element("theme").addEventListener("click", switchTheme);
  document.addEventListener("keydown", onKey);
  document.addEventListener("visibilitychange", () => void refresh());
  for (const form of document.forms) {
    if (form.hasAttribute("data-instant")) {
      filterWhileTyping(form);
    }
  }
  const rows = document.getElementById("tail-rows");
  if (rows !== null) {
    followRequests(rows);
  }
  setTimeout(keepFresh, REFRESH_MS);
});

// This runs before the page is drawn, so that it does not flash in the other theme.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";

// Keeps each <div id="..." data-live="SECONDS"> current by fetching the page again. The element is
// patched, not replaced, so that focus, selection, open details and charts survive.
"use strict";

(() => {
  const TIMEOUT_MS = 20000;
  const VIEWER_OWNED = new Set(["open", "tabindex"]);
  const offline = document.getElementById("offline");

  function patchAttributes(shown, fresh) {
    for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (VIEWER_OWNED.has(name) || value === shown.getAttribute(name)) continue;
      if (value === null) shown.removeAttribute(name);
      else shown.setAttribute(name, value);
    }
  }

  // A control is never reused for another target: a click must do what the viewer saw.
  const identity = (node) =>
    [node.nodeName, ...["id", "action", "data-chart-url"].map((a) => node.getAttribute?.(a))].join();

  function patch(shown, fresh) {
    if (identity(shown) !== identity(fresh)) return shown.replaceWith(fresh);
    if (shown.nodeType !== Node.ELEMENT_NODE) {
      if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
      return;
    }
    if (shown.matches("[data-chart-url], dialog[open]") || shown.isEqualNode(fresh)) return;
    patchAttributes(shown, fresh);
    const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
    after.forEach((child, i) => (before[i] ? patch(before[i], child) : shown.append(child)));
    before.slice(after.length).forEach((child) => child.remove());
  }

  async function refresh() {
    const response = await fetch(location.href, {
      headers: { "X-Karpweb-Refresh": "1" },
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    // The login has expired.
    if (response.redirected) return location.reload();
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (document.getElementById("confirm").open) return;
    for (const shown of document.querySelectorAll("[data-live], [data-live-along]")) {
      const fresh = page.getElementById(shown.id);
      if (fresh) patch(shown, fresh);
    }
    document.dispatchEvent(new Event("karpweb:refreshed"));
  }

  let timer;
  function schedule() {
    clearTimeout(timer);
    const periods = [...document.querySelectorAll("[data-live]")].map((e) => +e.dataset.live);
    if (periods.length) timer = setTimeout(tick, 1000 * Math.min(...periods));
  }

  async function tick() {
    if (document.hidden || !document.querySelector("[data-live]")) return;
    try {
      await refresh();
      offline.hidden = true;
    } catch {
      offline.hidden = false;
    }
    schedule();
  }

  document.addEventListener("visibilitychange", tick);
  schedule();

  // Ages keep counting on pages that are not fetched again. The wording is formatting.ago's.
  const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
  const stamps = new WeakMap();
  function span(seconds) {
    const i = UNITS.findIndex(([, size]) => seconds >= size);
    const [[unit, size], next] = [UNITS[i], UNITS[i + 1]];
    const rest = next && size > 60 ? Math.floor((seconds % size) / next[1]) : 0;
    return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${next[0]}` : ""}`;
  }
  function countAges() {
    // Counted from the server's figure, since the viewer's clock may be wrong.
    for (const time of document.querySelectorAll("time[data-age]")) {
      if (stamps.get(time)?.age !== time.dataset.age) {
        stamps.set(time, { age: time.dataset.age, at: Date.now() });
      }
      const age = Math.round(+time.dataset.age + (Date.now() - stamps.get(time).at) / 1000);
      const text = Math.abs(age) < 2 ? "just now" : age > 0 ? `${span(age)} ago` : `in ${span(-age)}`;
      if (time.textContent !== text) time.firstChild.nodeValue = text;
    }
  }
  countAges();
  setInterval(countAges, 5000);
})();

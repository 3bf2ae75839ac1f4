// Keeps each <div id="..." data-live="SECONDS"> current by fetching the page again.
"use strict";

(() => {
  const TIMEOUT_MS = 20000;
  const offline = document.getElementById("offline");

  async function refresh() {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    // The login has expired, or what the page is about has gone.
    if (response.redirected || response.status === 404) return location.reload();
    // A refusal is an answer: its page has none of the live parts, and so is loaded below.
    if (response.status >= 500) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    // What someone is being asked to confirm must not change under them.
    if (document.querySelector("dialog[open]")) return;
    for (const shown of document.querySelectorAll("[data-live], [data-live-along]")) {
      const fresh = page.getElementById(shown.id);
      if (!fresh) return location.reload();
      karpwebPatch(shown, fresh);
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

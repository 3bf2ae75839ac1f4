// Makes an element on the page equal to a fresh copy by changing only what differs, so that focus,
// typing, selection, open details and charts survive.
"use strict";

const karpwebPatch = (() => {
  const VIEWER_OWNED = new Set(["open", "tabindex"]);

  function patchAttributes(shown, fresh) {
    for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (VIEWER_OWNED.has(name) || value === shown.getAttribute(name)) continue;
      if (value === null) shown.removeAttribute(name);
      else shown.setAttribute(name, value);
    }
  }

  // A control is never reused for another target: a click must do what the viewer saw.
  const IDENTIFYING = ["id", "name", "action", "data-open", "data-chart-url"];
  const identity = (node) => [node.nodeName, ...IDENTIFYING.map((a) => node.getAttribute?.(a))].join();

  function patch(shown, fresh) {
    if (identity(shown) !== identity(fresh)) return shown.replaceWith(fresh);
    if (shown.nodeType !== Node.ELEMENT_NODE) {
      if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
      return;
    }
    if (shown.matches("[data-chart-url]") || shown.isEqualNode(fresh)) return;
    patchAttributes(shown, fresh);
    const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
    after.forEach((child, i) => (before[i] ? patch(before[i], child) : shown.append(child)));
    before.slice(after.length).forEach((child) => child.remove());
  }

  // An htmx target marked data-patch takes its twin from the reply instead of being replaced.
  document.addEventListener("htmx:beforeSwap", ({ detail }) => {
    if (!detail.shouldSwap || !detail.target.matches("[data-patch]")) return;
    detail.shouldSwap = false;
    const page = new DOMParser().parseFromString(detail.serverResponse, "text/html");
    const fresh = page.getElementById(detail.target.getAttribute("id"));
    // The login has expired.
    if (!fresh) return location.reload();
    patch(detail.target, fresh);
    htmx.process(detail.target);
  });

  return patch;
})();

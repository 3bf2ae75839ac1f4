// Runs before the first paint, so that a page never flashes in the wrong theme.
"use strict";

(() => {
  const cookie = (name) => document.cookie.match(`(?:^|; )${name}=([^;]*)`)?.[1];
  const remember = (name, value) => {
    document.cookie = `${name}=${value}; path=/; max-age=31536000; samesite=lax`;
  };
  const root = document.documentElement;
  if (cookie("karpweb_theme")) root.dataset.theme = cookie("karpweb_theme");

  // The server writes times in this zone. Reload once if the page was made for another.
  const zone = encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone);
  if (cookie("karpweb_zone") !== zone) {
    remember("karpweb_zone", zone);
    const madeFor = root.dataset.zone;
    const wasStored = cookie("karpweb_zone") === zone;
    if (wasStored && madeFor && encodeURIComponent(madeFor) !== zone) location.reload();
  }

  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  const announce = () => document.dispatchEvent(new Event("karpweb:theme"));
  systemIsDark.addEventListener("change", announce);
  document.addEventListener("click", (event) => {
    if (!event.target.closest("[data-theme-switch]")) return;
    const system = systemIsDark.matches ? "dark" : "light";
    const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    root.dataset.theme = next;
    // Choosing the system's theme goes back to following the system.
    remember("karpweb_theme", next === system ? "" : next);
    if (next === system) delete root.dataset.theme;
    announce();
  });
})();

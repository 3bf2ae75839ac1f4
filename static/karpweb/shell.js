// Menus, dialogs and the other behaviour that every page shares.
"use strict";

const karpwebOn = (type, selector, handle, options) =>
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  }, options);

(() => {
  const on = karpwebOn;

  const sidebar = document.querySelector(".sidebar");
  const navToggle = document.querySelector(".nav-toggle");
  function showNav(open) {
    sidebar.classList.toggle("open", open);
    navToggle.setAttribute("aria-expanded", open);
    (open ? sidebar.querySelector("a") : navToggle).focus();
  }

  function closePopups(except) {
    for (const menu of document.querySelectorAll(".menu[open]")) {
      if (menu.contains(except)) continue;
      if (menu.contains(document.activeElement)) menu.querySelector("summary").focus();
      menu.open = false;
    }
    if (sidebar.classList.contains("open") && !sidebar.contains(except)) showNav(false);
  }

  document.addEventListener("click", (event) => {
    if (navToggle.contains(event.target)) showNav(!sidebar.classList.contains("open"));
    else closePopups(event.target);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") closePopups(null);
    const search = document.querySelector("main input[type=search]");
    if (event.key === "/" && search && !event.target.matches("input, select, textarea")) {
      event.preventDefault();
      search.focus();
    }
  });

  on("click", "[data-open]", (button) => {
    closePopups(null);
    document.getElementById(button.dataset.open).showModal();
  });
  on("click", "[data-close]", (button) => button.closest("dialog").close());

  on("click", "[data-copy]", async (button) => {
    const source = document.querySelector(button.dataset.copy);
    try {
      await navigator.clipboard.writeText(source.value ?? source.textContent.trim());
      button.textContent = "Copied";
    } catch {
      // There is no clipboard over plain HTTP.
      getSelection().selectAllChildren(source);
      button.textContent = "Selected: now copy it";
    }
  });

  // What scrolls sideways must be reachable by keyboard.
  function markScrollers() {
    for (const wrap of document.querySelectorAll(".table-wrap")) {
      if (wrap.scrollWidth > wrap.clientWidth) wrap.tabIndex = 0;
    }
  }
  markScrollers();
  addEventListener("resize", markScrollers);
  for (const type of ["toggle", "htmx:afterSettle", "karpweb:refreshed"]) {
    document.addEventListener(type, markScrollers, true);
  }

  document.addEventListener("htmx:afterRequest", ({ detail: { xhr } }) => {
    const isRefused = xhr.status >= 400 && xhr.status < 500;
    const refused = document.getElementById("refused");
    document.getElementById("offline").hidden = xhr.status > 0 && xhr.status < 500;
    refused.hidden = !isRefused;
    if (!isRefused) return;
    const reply = new DOMParser().parseFromString(xhr.responseText, "text/html");
    refused.textContent = [...reply.querySelectorAll("h1, h1 + p")].map((e) => e.textContent).join(". ");
    refused.scrollIntoView();
  });
})();

// Menus, dialogs, confirmations and the other behaviour that every page shares.
"use strict";

(() => {
  const on = (type, selector, handle) =>
    document.addEventListener(type, (event) => {
      const element = event.target.closest?.(selector);
      if (element) handle(element, event);
    });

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
  on("change", "form[data-autosubmit]", (form) => form.requestSubmit());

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

  const question = document.getElementById("confirm");
  let confirmed = null;
  on("submit", "form", (form, event) => {
    const asking = event.submitter?.dataset.confirm ? event.submitter : form;
    if (!asking.dataset.confirm || confirmed === form) return;
    event.preventDefault();
    const label = asking.dataset.confirmLabel || "Continue";
    const yes = question.querySelector("[value=yes]");
    question.querySelector("h2").textContent = `${label}?`;
    question.querySelector("p").textContent = asking.dataset.confirm;
    yes.textContent = label;
    yes.onclick = () => {
      question.close();
      confirmed = form;
      if (form.isConnected) form.requestSubmit(event.submitter);
      confirmed = null;
    };
    question.showModal();
  });

  // A double click must not start two runs.
  const sentAt = new WeakMap();
  on("submit", "form[method=post]", (form, event) => {
    if (event.defaultPrevented) return;
    if (event.timeStamp - (sentAt.get(form) ?? -Infinity) < 1500) event.preventDefault();
    else sentAt.set(form, event.timeStamp);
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

  for (const type of ["htmx:sendError", "htmx:responseError"]) {
    document.addEventListener(type, () => (document.getElementById("offline").hidden = false));
  }
})();

// What every form does: it asks first, is sent once, shows its error, and guards unsaved edits.
"use strict";

(() => {
  const on = karpwebOn;

  on("change", "form[data-autosubmit]", (form) => form.requestSubmit());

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

  // The second click of a double click may land on another button, which has moved under it.
  on("click", "form[method=post] button, #confirm button", (_, event) => {
    if (event.detail < 2) return;
    event.preventDefault();
    event.stopPropagation();
  }, { capture: true });

  // Not for ever, since someone who stopped the browser must be able to send the form again.
  const BUSY_MS = 20000;
  const busy = new WeakSet();
  on("submit", "form[method=post]", (form, event) => {
    if (busy.has(form)) event.preventDefault();
    if (event.defaultPrevented) return;
    busy.add(form);
    setTimeout(() => busy.delete(form), BUSY_MS);
  });

  // The reply to a form takes the address of the form's page, so that a reload, Back and the live
  // figures fetch that page and send nothing again.
  const { postedFrom } = document.documentElement.dataset;
  if (postedFrom !== undefined) {
    const page = new URL(postedFrom, location.href);
    history.replaceState(null, "", page.pathname + page.search);
  }

  // Back must show things as they are, and a filter must show what the page is filtered by.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
  for (const form of document.querySelectorAll("form[method=get]")) form.autocomplete = "off";

  function showFirstError() {
    const error =
      document.querySelector("main .field-error:not(:empty)") ??
      document.querySelector("main form [role=alert]");
    if (!error) return;
    error.closest("details")?.setAttribute("open", "");
    const field = error.closest(".field");
    (field ?? error).scrollIntoView({ block: "center" });
    field?.querySelector("input, select, textarea")?.focus({ preventScroll: true });
  }
  showFirstError();
  on("htmx:afterSettle", "main", (main, event) => {
    if (event.target !== main) return;
    scrollTo(0, 0);
    showFirstError();
  });

  // Typing marks a form's [data-unsaved] at once, and the server's next reply corrects the mark.
  const markUnsaved = (value) => document.querySelector("[data-unsaved]")?.setAttribute("data-unsaved", value);
  on("input", "form:has([data-unsaved])", () => markUnsaved(true));
  on("submit", "form:has([data-unsaved])", () => markUnsaved(false));
  on("click", "[data-discard]", () => markUnsaved(false));
  addEventListener("pagehide", () => markUnsaved(false));
  addEventListener("beforeunload", (event) => {
    if (document.querySelector("[data-unsaved=true]")) event.preventDefault();
  });
})();

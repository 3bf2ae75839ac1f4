// Shows only the fields that the chosen demand needs.
"use strict";

(() => {
  const demand = document.querySelector("#new-replay select[name=demand]");
  if (!demand) return;
  function showFields() {
    for (const group of document.querySelectorAll("#new-replay [data-for]")) {
      group.hidden = group.dataset.for !== demand.value;
    }
  }
  demand.addEventListener("change", showFields);
  showFields();
})();

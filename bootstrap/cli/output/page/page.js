"use strict";
const byId = (id) => document.getElementById(id);
const details = JSON.parse(byId("details").textContent);
let kept = null;

function describe(cell) {
  byId("detail").textContent = `${cell.parentElement.cells[0].textContent}\n${details[cell.dataset.d]}`;
}

document.addEventListener("mouseover", ({ target }) => {
  if (!kept && target.dataset?.d) describe(target);
});

document.addEventListener("click", ({ target }) => {
  if (!target.dataset?.d) return;
  kept?.classList.remove("kept");
  kept = kept === target ? null : target;
  kept?.classList.add("kept");
  describe(target);
});

function filter() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const shown = new Set();
  for (const row of document.querySelectorAll(".by-host tbody tr")) {
    const host = row.cells[0].textContent;
    const text = `${host} ${row.lastElementChild.textContent}`.toLowerCase();
    const matches = words.every((word) => text.includes(word));
    if (matches) shown.add(host);
    row.hidden = !matches || (byId("flawed").checked && !row.classList.contains("flawed"));
  }
  for (const row of document.querySelectorAll("#findings tbody tr")) {
    row.hidden = ![...row.querySelectorAll(".hosts span")].some((host) => shown.has(host.textContent));
  }
  const rows = [...byId("grid").tBodies[0].rows];
  const visible = rows.filter((row) => !row.hidden).length;
  byId("shown").textContent = visible < rows.length ? `${visible} of ${rows.length} rows` : "";
}

byId("filter").addEventListener("input", filter);
byId("flawed").addEventListener("change", filter);

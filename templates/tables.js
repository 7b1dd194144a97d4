// Sorting and filtering for the long tables. The report reads the same without it.
for (const table of document.querySelectorAll("table.sortable")) {
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const headers = [...table.tHead.rows[0].cells];

  const filter = document.createElement("input");
  filter.type = "search";
  filter.placeholder = filter.ariaLabel = "Filter rows";
  filter.addEventListener("input", () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
  });
  table.parentNode.before(filter);

  headers.forEach((header, column) => {
    const text = (row) => row.cells[column].textContent.trim();
    const number = (row) => parseFloat(text(row).replace("\u2212", "-").replace(/[<>,]/g, ""));
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    header.addEventListener("click", () => {
      const sign = header.ariaSort === "ascending" ? -1 : 1;
      headers.forEach((other) => (other.ariaSort = null));
      header.ariaSort = sign > 0 ? "ascending" : "descending";
      const compare = header.classList.contains("n")
        ? (a, b) => isNaN(number(a)) - isNaN(number(b)) || sign * (number(a) - number(b)) || 0
        : (a, b) => sign * text(a).localeCompare(text(b), undefined, { numeric: true });
      body.append(...[...rows].sort(compare));
    });
  });
}

// A link must show its target, even if a filter hides it or it is in a closed list.
function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  if (!target) return;
  target.closest("details")?.setAttribute("open", "");
  target.closest("tr")?.removeAttribute("hidden");
  target.scrollIntoView();
}
addEventListener("hashchange", reveal);
reveal();

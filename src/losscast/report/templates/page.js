// A page does no arithmetic: each answer that can be chosen was worked out with it.
for (const form of document.forms) {
  const choice = form.querySelector("select");
  const show = () => form.querySelectorAll("output").forEach((each, at) => (each.hidden = at + 1 !== choice.selectedIndex));
  choice.addEventListener("change", show);
  addEventListener("pageshow", show);
  form.hidden = false;
}

// For browsers whose style sheets cannot open a fold.
addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open])");
  for (const fold of closed) fold.open = true;
  addEventListener("afterprint", () => closed.forEach((fold) => (fold.open = false)), { once: true });
});

for (const table of document.querySelectorAll(".sortable")) {
  const body = table.querySelector("tbody");
  const search = table.querySelector("input");
  search.hidden = false;
  search.addEventListener("input", () => {
    for (const row of body.rows) row.hidden = !row.textContent.toLowerCase().includes(search.value.toLowerCase());
  });
  const headers = [...table.querySelectorAll("th")];
  headers.forEach((header, column) =>
    header.addEventListener("click", () => {
      const sign = header.ariaSort === "ascending" ? -1 : 1;
      for (const other of headers) other.ariaSort = null;
      header.ariaSort = sign > 0 ? "ascending" : "descending";
      const key = (row) => row.cells[column].dataset.key;
      const order = (a, b) => key(a) - key(b) || key(a).localeCompare(key(b), "en", { numeric: true });
      body.append(...[...body.rows].sort((a, b) => sign * order(a, b)));
    }),
  );
}

// A follower that was killed cannot say so, and the page must not look fresh for ever.
for (const line of document.querySelectorAll("#following")) {
  const { written, reload, status } = line.dataset;
  if (reload > 0 && Date.now() / 1000 - written > 3 * reload + 120) {
    line.querySelector("strong").textContent = "Following seems to have stopped: this page is out of date.";
    line.className = "caution";
    document.title = document.title.replace(RegExp(status), "$1out of date: ");
  }
}

// A page that follows a run reloads itself. Between looks a fold keeps its place, but its count may change.
const places = new Map();
for (const fold of document.querySelectorAll("details")) {
  const heading = fold.closest("section").querySelector("h2")?.textContent;
  const name = [location.pathname, heading, fold.querySelector("summary").textContent.replace(/\d+ more notes?/, "Details")].join();
  places.set(name, (places.get(name) ?? 0) + 1);
  const key = name + places.get(name);
  fold.open = sessionStorage.getItem(key) === "true";
  fold.addEventListener("toggle", () => sessionStorage.setItem(key, fold.open));
}

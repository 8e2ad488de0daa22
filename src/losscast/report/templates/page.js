// The only arithmetic here is interpolation, on a grid that Python computed.
const MULTIPLIERS = { "": 1, k: 1e3, m: 1e6, b: 1e9, g: 1e9, t: 1e12 };

function quantity(text) {
  const plain = text.trim().toLowerCase().replace(/^\d{1,3}(,\d{3}){2,}$/, (all) => all.replaceAll(",", ""));
  const parts = /^(\d*\.?\d+(?:e\+?\d+)?) *([kmbgt]?)$/.exec(plain);
  return parts ? parts[1] * MULTIPLIERS[parts[2]] : NaN;
}

// Where a value lies among the knots, as an index with a fraction.
function place(knots, value) {
  if (knots.length === 1) return 0;
  const at = knots.findIndex((knot, index) => knot <= value && value <= knots[index + 1]);
  return at < 0 ? NaN : at + (value - knots[at]) / (knots[at + 1] - knots[at]);
}

function interpolated({ rows, columns, logs }, first, tokens) {
  const row = place(rows, Math.log(first));
  const column = place(columns, Math.log(tokens / first));
  if (Number.isNaN(row + column)) return null;
  return [0, 1, 2].map((part) => {
    let sum = 0;
    for (const i of new Set([Math.floor(row), Math.ceil(row)]))
      for (const j of new Set([Math.floor(column), Math.ceil(column)]))
        sum +=
          (1 - Math.abs(row - i)) * (1 - Math.abs(column - j)) * logs[(part * rows.length + i) * columns.length + j];
    return Math.exp(sum / 1e5);
  });
}

for (const form of document.querySelectorAll("#ask")) {
  const { grid, level, command } = JSON.parse(form.dataset.ask);
  const boxes = [...form.querySelectorAll("input")];
  const answer = () => {
    const values = boxes.map((box) => quantity(box.value));
    if (!values.every((value) => value > 0)) return "Write numbers such as 7B, 350M or 2T.";
    const flags = boxes.map((box, at) => `--${box.id.slice(4)} ${values[at].toExponential().replace("+", "")}`);
    const found = interpolated(grid, ...values);
    if (!found) return `That is outside this page's range. Run: ${command} ${flags.join(" ")}`;
    const [loss, low, high] = found.map((value) => value.toPrecision(5));
    return `Loss ${loss}, with a ${level} interval of ${low} to ${high}.`;
  };
  const show = () => (form.querySelector("output").textContent = answer());
  form.addEventListener("input", show);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.hidden = false;
  show();
}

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
  const { written, reload } = line.dataset;
  if (reload > 0 && Date.now() / 1000 - written > 3 * reload + 120) {
    line.querySelector("strong").textContent = "Following seems to have stopped: this page is out of date.";
    line.className = "caution";
  }
}

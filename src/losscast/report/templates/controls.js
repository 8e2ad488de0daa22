// Every text was computed in Python. This only picks which to show.
(() => {
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("choices").textContent);
  const element = (tag, className, textContent) => Object.assign(document.createElement(tag), { className, textContent });
  const rowOf = (tag) => (cells) => {
    const row = document.createElement("tr");
    row.append(...cells.map((cell, index) => element(tag, index ? "" : "words", cell)));
    return row;
  };
  const show = () => {
    const { table, notes } = data.choices[byId("budget").value][byId("serving").value];
    byId("controls").querySelector("thead").replaceChildren(rowOf("th")(table.headers));
    byId("controls").querySelector("tbody").replaceChildren(...table.rows.map(rowOf("td")));
    byId("notes").replaceChildren(...notes.map((note) => element("p", "caution", note)));
    for (const id of ["budget", "serving"]) {
      byId(`${id}-text`).textContent = byId(id).ariaValueText = data[id].texts[byId(id).value];
    }
  };
  for (const id of ["budget", "serving"]) {
    byId(id).hidden = false;
    byId(id).addEventListener("input", show);
  }
})();

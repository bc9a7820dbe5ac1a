// The table, which can be sorted and filtered, and shows a page of rows at a time.
{
  const PAGE = 100;
  const times = (key) => (row) => (row.count && row[key] !== null ? formatTime(row[key]) : "");
  const columns = [
    ["name", "label", null],
    ["share", "total", (row) => formatShare(row.total)],
    ["count", "count", (row) => (row.isSum ? "" : formatCount(row.count))],
    ["total", "total", (row) => formatTime(row.total)],
    ["least", "least", times("least")],
    ["median", "median", (row) => (row.count && row.steps > 1 ? "≈ " : "") + times("median")(row)],
    ["most", "most", times("most")],
    ...(isProgram ? [["gap", "meanGap", times("meanGap")]] : []),
    ["critical", "critical", (row) => (row.critical > 0 ? "●" : "")],
  ];
  let [sortedBy, descending, shown] = [3, true, PAGE];

  if (!items.some((item) => item.kind === "operator")) byId("show").firstElementChild.remove();

  // Steps of one key as one row, which stands for the slowest of them.
  function merged(steps, keyOf) {
    const rows = new Map();
    for (const step of steps) {
      const row = rows.get(keyOf(step));
      if (!row) {
        rows.set(keyOf(step), { ...step, slowest: step, steps: 1, medians: [step] });
        continue;
      }
      if (step.count) row.least = row.count ? Math.min(row.least, step.least) : step.least;
      if (step.total > row.slowest.total) row.slowest = step;
      for (const key of ["count", "total", "gap", "critical"]) row[key] += step[key];
      Object.assign(row, { most: Math.max(row.most, step.most), steps: row.steps + 1 });
      row.medians.push(step);
    }
    // The samples are not on the page, so each step's median stands for all of its own.
    for (const row of rows.values()) {
      let left = row.count / 2;
      row.median = row.medians.sort((a, b) => a.median - b.median).find((step) => (left -= step.count) <= 0).median;
    }
    return [...rows.values()];
  }

  const place = (item) => around(item).map((at) => at.label).join(" / ");
  const fileOf = (item) => item.source?.split(/[/\\]/).at(-1) ?? "";

  function listed() {
    const [show, wanted] = [byId("show").value, byId("filter").value.toLowerCase()];
    const matches = (item) => !wanted || `${place(item)} / ${item.label} ${item.source}`.toLowerCase().includes(wanted);
    const all = items.slice(1).filter((item) => item.isStep === (show !== "regions") && matches(item));
    const key = columns[sortedBy][1];
    const order = (a, b) => (a[key] < b[key] ? -1 : a[key] > b[key] ? 1 : 0) * (descending ? -1 : 1);
    const isOfOperator = (step) => step.parent.kind === "operator";
    let rows = show === "names" ? merged(all, (step) => step.label) : all;
    if (show === "operators") {
      rows = merged(all, (step) => (isOfOperator(step) ? `${place(step)} ${step.source}` : step));
      for (const row of rows.filter(isOfOperator)) {
        const operator = row.slowest.parent;
        const modules = around(operator).slice(-2).reverse().map((at) => at.label).join(" in ");
        Object.assign(row, { label: `${operator.label} in ${modules || operator.parent.label}`, aside: `${fileOf(row)} · ${row.slowest.label}` });
      }
    }
    for (const row of rows) row.meanGap = row.isStep && row.count ? row.gap / row.count : null;
    return rows.sort(order);
  }

  function tableRow(row, widest) {
    const item = row.slowest ?? row;
    const aside = row.aside ?? (row.steps > 1 ? counted(row.steps, "step") : [place(item), fileOf(item)].filter(Boolean).join(" · "));
    const cells = columns.slice(1).map(([name, , text]) => element("td", name, text(row)));
    const filled = (100 * row.total) / widest;
    cells[0].style.background = `linear-gradient(to right, ${heat(filled / 100)} ${filled}%, transparent 0) content-box`;
    const made = element("tr", item === chosen ? "chosen" : "", element("td", "", row.label, element("small", "", aside)), ...cells);
    made.tabIndex = 0;
    made.item = item;
    made.onclick = () => choose(item, "table");
    made.onkeydown = (event) => event.key === "Enter" && made.click();
    giveTip(made.firstChild, () => describe(item));
    return made;
  }

  function fill() {
    const rows = listed();
    const widest = rows.reduce((most, row) => Math.max(most, row.total), 1);
    byId("rows").replaceChildren(...rows.slice(0, shown).map((row) => tableRow(row, widest)));
    byId("more").hidden = rows.length <= shown;
    byId("more").textContent = `Show more: ${formatCount(shown)} of ${formatCount(rows.length)}`;
    [...byId("columns").children].forEach((cell, at) => {
      cell.ariaSort = at !== sortedBy ? null : descending ? "descending" : "ascending";
    });
  }

  columns.forEach(([name], at) => {
    const button = element("button", "", name);
    button.onclick = () => {
      [sortedBy, descending] = [at, at === sortedBy ? !descending : at > 0];
      fill();
    };
    byId("columns").append(element("th", "", button));
  });
  byId("filter").oninput = byId("show").onchange = () => {
    shown = PAGE;
    fill();
  };
  byId("more").onclick = () => {
    shown += PAGE;
    fill();
  };
  onChoice.push(() => {
    for (const row of byId("rows").children) row.classList.toggle("chosen", row.item === chosen);
  });
  fill();
}

// The graph as nested boxes. Long lists are folded into groups, and only what is open is in the page.
{
  const [MOST_IN_LIST, OPEN_AT_FIRST] = [24, 60];
  const SVG = "http://www.w3.org/2000/svg";
  // For each item or group that has a box: the box, and how to open or close it.
  const boxes = new Map();
  const flows = [];

  // A list of siblings as at most `MOST_IN_LIST` items, or groups of 10, 100, 1,000 and so on.
  function folded(list, offset) {
    if (list.length <= MOST_IN_LIST) return list;
    const size = 10 ** Math.ceil(Math.log10(list.length / MOST_IN_LIST));
    return Array.from({ length: Math.ceil(list.length / size) }, (_, index) => {
      const [first, children] = [offset + index * size, list.slice(index * size, (index + 1) * size)];
      if (children.length === 1) return children[0];
      const names = [...new Set(children.map((item) => item.label))];
      return {
        kind: "group",
        label: `${formatCount(first + 1)}–${formatCount(first + children.length)}: ${names.slice(0, 4).join(", ")}`,
        total: children.reduce((sum, item) => sum + item.total, 0),
        hottest: children.reduce((most, item) => Math.max(most, item.hottest), 0),
        children,
        first,
      };
    });
  }

  const members = (unit) => (unit.kind === "group" ? unit.children : [unit]);

  // Lays units out from top to bottom, each below all that it follows.
  function flow(units, title) {
    const [holder, rankOf, ranks, edges] = [new Map(), new Map(), [], []];
    for (const unit of units) {
      const before = new Set(members(unit).flatMap((item) => item.after.map((from) => holder.get(from) ?? []).flat()));
      const rank = Math.max(0, ...[...before].map((from) => rankOf.get(from) + 1));
      for (const item of members(unit)) holder.set(item, unit);
      for (const from of before) edges.push([from, unit]);
      rankOf.set(unit, rank);
      (ranks[rank] ??= element("div", "rank")).append(box(unit));
    }
    const lines = document.createElementNS(SVG, "svg");
    flows.push({ lines, edges, path: lines.appendChild(document.createElementNS(SVG, "path")) });
    return element("div", "flow", lines, ...(title ? [element("small", "", title)] : []), ...ranks);
  }

  function contents(unit) {
    const arms = [];
    for (const item of unit.children) (arms[item.arm] ??= []).push(item);
    const flowOf = (list, arm) => flow(folded(list, unit.first ?? 0), unit.kind === "branch" && `arm ${arm}`);
    return element("div", "arms", ...arms.map(flowOf).flat());
  }

  function box(unit) {
    const isGroup = unit.kind === "group";
    const detail = unit.kind === "loop" ? counted(unit.trips, "trip") : unit.kind === "step" || unit.isSum || isGroup ? "" : unit.kind === "graph" ? `${formatCount(unit.count)}×` : unit.kind;
    const figures = unit.count === 0 && !unit.isSum ? "never ran" : `${formatTime(unit.total)} · ${formatShare(unit.total)}`;
    const head = element("button", "", element("b", "", unit.label), element("small", "", detail ? `${detail} · ${figures}` : figures));
    const made = element("div", `box ${unit.kind}`, head);
    made.classList.toggle("critical", unit.critical > 0);
    made.classList.toggle("idle", !unit.total);
    made.classList.toggle("chosen", unit === chosen);
    let inside = null;
    function open(wanted) {
      if (wanted) inside ??= made.appendChild(contents(unit));
      if (inside) inside.style.display = wanted ? "" : "none";
      if (unit.children.length) head.ariaExpanded = wanted;
      // A closed box has the colour of its slowest step.
      head.style.background = !unit.total ? "" : wanted || !unit.hottest ? "var(--region)" : heatOf(unit.hottest);
    }
    open(false);
    head.onclick = () => {
      if (unit.children.length) open(head.ariaExpanded !== "true");
      choose(isGroup ? chosen : unit, "graph");
    };
    giveTip(head, () => (isGroup ? [unit.label, `its slowest step takes ${formatTime(unit.hottest)}`] : describe(unit)));
    boxes.set(unit, { made, open });
    return made;
  }

  function drawEdges() {
    const paths = flows.map(({ lines, edges }) => {
      const origin = lines.getBoundingClientRect();
      const curves = (origin.width ? edges : []).map((ends) => {
        const [from, to] = ends.map((unit) => boxes.get(unit).made.getBoundingClientRect());
        const [x0, x1] = [from, to].map((at) => at.left + at.width / 2 - origin.left);
        const [y0, y1] = [from.bottom - origin.top, to.top - origin.top];
        return `M${x0} ${y0}V${y1 - 14}C${x0} ${y1 - 5} ${x1} ${y1 - 12} ${x1} ${y1}m-3 -4l3 4l3 -4`;
      });
      return curves.join("");
    });
    flows.forEach(({ path }, at) => path.setAttribute("d", paths[at]));
  }

  // Opens the regions and groups around an item.
  function reveal(item) {
    for (const at of [...around(item), item]) {
      // A map's iterator also visits the groups that opening one adds.
      for (const [unit, { open }] of boxes) if (unit.kind === "group" && unit.children.includes(at)) open(true);
      if (at !== item) boxes.get(at).open(true);
    }
    boxes.get(item).made.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  onChoice.push((view) => {
    if (view !== "graph" && chosen?.parent) reveal(chosen);
    for (const [unit, { made }] of boxes) made.classList.toggle("chosen", unit === chosen);
    drawEdges();
  });

  byId("graph").append(contents(run));
  for (const [unit, { open }] of boxes) {
    const fits = boxes.size + Math.min(unit.children.length, MOST_IN_LIST) <= OPEN_AT_FIRST;
    if (fits && unit.kind !== "group" && unit.children.length) open(true);
  }
  addEventListener("resize", drawEdges);
  drawEdges();
}

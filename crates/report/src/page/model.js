// The data, and what the views share. Times are nanoseconds. Labels go into the page only as text.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

const items = data.items.map((fields, id) => {
  const [kind, label, source, parent, arm, critical, count, total, least, median, most, trips, gap] = fields;
  const isStep = kind === "step" || kind === "host";
  // A call or an operator has no timer of its own.
  const isSum = kind === "call" || kind === "operator";
  return { id, kind, label, source, parent, arm, critical, count, total, least, median, most, trips, gap, isStep, isSum, children: [], after: [] };
});
const [run, isProgram] = [items[0], "focus" in data.scope];
for (const item of items.slice(1)) (item.parent = items[item.parent]).children.push(item);
run.parent = null;
for (const [from, to] of data.edges) items[to].after.push(items[from]);
for (const item of items.slice(1).reverse()) {
  if (item.parent.isSum) item.parent.total += item.total;
  item.hottest = item.isStep ? item.total : (item.hottest ?? 0);
  item.parent.hottest = Math.max(item.parent.hottest ?? 0, item.hottest);
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function formatTime(time) {
  if (time < 999.5) return `${Math.round(time)} ns`;
  const [scale, unit] = time < 999.5e3 ? [1e3, "µs"] : time < 999.5e6 ? [1e6, "ms"] : [1e9, "s"];
  return `${time < 999.5e9 ? (time / scale).toPrecision(3) : Math.round(time / scale)} ${unit}`;
}

const formatCount = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatShare = (time) => `${((100 * time) / (run.total || 1)).toFixed(1)}%`;

// From pale yellow at 0 to red at 1.
const heat = (level) => `hsl(${52 - 44 * level} 95% ${92 - 23 * level}%)`;
const heatOf = (total) => heat(Math.min(1, total / (run.hottest || 1)));

// The regions and calls around an item, outermost first.
function around(item) {
  const outer = [];
  for (let at = item.parent; at?.parent; at = at.parent) outer.unshift(at);
  return outer;
}

function describe(item) {
  const lines = [[...around(item), item].map((at) => at.label).join(" / ")];
  if (item.isSum) lines.push(`its steps take ${formatTime(item.total)}`);
  else if (!item.count) lines.push("it never ran");
  else {
    lines.push(`${counted(item.count, "time")}, ${formatTime(item.total)} in all, ${formatShare(item.total)} of the runs`);
    lines.push(`least ${formatTime(item.least)}, median ${formatTime(item.median)}, most ${formatTime(item.most)}`);
  }
  if (isProgram && item.isStep && item.count) lines.push(`a mean gap of ${formatTime(item.gap / item.count)} before it`);
  if (item.kind === "loop") lines.push(`${counted(item.trips, "trip")} in all`);
  return item.source ? [...lines, item.source] : lines;
}

function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(...lines.map((line) => element("div", "", line)));
  const above = event.clientY + tip.offsetHeight + 20 > innerHeight;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${event.clientY + (above ? -tip.offsetHeight - 10 : 16)}px`;
}

function giveTip(target, lines) {
  target.onpointermove = (event) => showTip(event, lines(event));
  target.onpointerleave = (event) => showTip(event, null);
}

// One item is chosen in all views at once. Each is told which view chose it.
let chosen = null;
const onChoice = [];
function choose(item, view) {
  chosen = item;
  for (const listener of onChoice) listener(view);
}

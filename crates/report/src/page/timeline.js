// The latest run over time: an overview of all of it, and a window that can be moved and zoomed.
{
  const [ROW, AXIS, MOST_ROWS, FIRST_SLICES] = [20, 20, 400, 24];
  const [canvas, overview] = [byId("slices"), byId("overview")];

  // A row for each level of each track. Its slices do not overlap, and are in order.
  const tracks = [];
  for (const [id, start, time, track, level, trip] of data.slices) {
    ((tracks[track] ??= [])[level] ??= []).push({ item: items[id], start, end: start + time, trip });
  }
  const rows = tracks.flat().slice(0, MOST_ROWS);
  if (tracks.flat().length > MOST_ROWS) byId("notes").append(element("li", "", `the timeline shows the first ${MOST_ROWS} rows.`));
  const whole = Math.max(1, ...rows.map((row) => row.at(-1).end));
  const steps = data.slices.filter(([id]) => items[id].isStep);
  let [from, span] = data.scope.focus ?? [0, steps.length > 4 * FIRST_SLICES ? steps[FIRST_SLICES][1] || whole : whole];

  // The place in a row of the first slice that ends after a time.
  function firstAfter(row, time) {
    let [low, high] = [0, row.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (row[middle].end <= time) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  function prepare(target, height) {
    target.style.height = `${height}px`;
    target.width = target.clientWidth * devicePixelRatio;
    target.height = height * devicePixelRatio;
    const pen = target.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    return pen;
  }

  // Draws at most one slice for each pixel, so the time does not grow with their number.
  function drawRow(pen, row, start, scale, y, height) {
    const width = pen.canvas.clientWidth;
    for (let at = firstAfter(row, start); at < row.length; ) {
      const { item, start: begins, end } = row[at];
      const left = Math.max(0, (begins - start) * scale);
      const wide = Math.max(1, Math.min(width, (end - start) * scale) - left);
      if (left >= width) break;
      pen.fillStyle = item === chosen ? "#8db3ff" : item.kind === "host" ? "#d5b8f2" : item.isStep ? heatOf(item.total) : "#dde3ec";
      pen.fillRect(left, y, wide > 3 ? wide - 1 : wide, height);
      const letters = Math.floor((wide - 8) / 6);
      if (height > 12 && letters > 2) {
        pen.fillStyle = "#1c2430";
        const { label } = item.parent?.kind === "operator" ? item.parent : item;
        const text = label.length > letters ? `${label.slice(0, letters - 1)}…` : label;
        pen.fillText(text, left + 4, y + height / 2 + 1, wide - 6);
      }
      at = Math.max(at + 1, firstAfter(row, start + (left + wide) / scale));
    }
  }

  function drawAxis(pen, scale, height) {
    const power = 10 ** Math.floor(Math.log10(110 / scale));
    const step = [1, 2, 5, 10].map((by) => by * power).find((step) => step * scale >= 110);
    const size = Math.max(step, from / 100);
    const [unit, name] = size >= 1e8 ? [1e9, "s"] : size >= 1e5 ? [1e6, "ms"] : [1e3, "µs"];
    for (let tick = Math.ceil(from / step); tick * step < from + span; tick++) {
      const x = Math.round((tick * step - from) * scale);
      pen.fillStyle = "#e4e8ee";
      pen.fillRect(x, 0, 1, height);
      pen.fillStyle = "#5b6675";
      pen.fillText(`${+((tick * step) / unit).toFixed(9)} ${name}`, x + 4, AXIS / 2 + 1);
    }
  }

  function draw() {
    const height = AXIS + ROW * Math.max(1, rows.length) + 4;
    const [pen, map] = [prepare(canvas, height), prepare(overview, 22)];
    const [scale, small] = [canvas.clientWidth / span, overview.clientWidth / whole];
    if (!scale) return;
    drawAxis(pen, scale, height);
    rows.forEach((row, at) => drawRow(pen, row, from, scale, AXIS + ROW * at, ROW - 2));
    rows.slice(0, 20).forEach((row, at, all) => drawRow(map, row, 0, small, 2 + (18 * at) / all.length, Math.min(12, 18 / all.length)));
    map.strokeStyle = "#1d63ed";
    map.lineWidth = 2;
    map.strokeRect(from * small + 1, 1, Math.max(1, span * small - 2), 20);
  }

  function look(start, length) {
    span = Math.min(whole, Math.max(100, length));
    from = Math.max(0, Math.min(whole - span, start));
    draw();
  }

  function zoom(factor, about = 0.5) {
    const length = Math.min(whole, Math.max(100, span * factor));
    look(from + (span - length) * about, length);
  }

  function sliceAt({ offsetX, offsetY }) {
    const [row, pixel] = [rows[Math.floor((offsetY - AXIS) / ROW)] ?? [], span / canvas.clientWidth];
    const slice = row[firstAfter(row, from + offsetX * pixel)];
    return slice?.start <= from + (offsetX + 1) * pixel ? slice : null;
  }

  let dragged = 0;
  giveTip(canvas, (event) => {
    if (event.buttons) {
      dragged += Math.abs(event.movementX);
      return look(from - (event.movementX * span) / canvas.clientWidth, span);
    }
    const slice = sliceAt(event);
    if (!slice) return null;
    const [path, ...rest] = describe(slice.item);
    return [path, `${formatTime(slice.end - slice.start)}${slice.trip === null ? "" : ` in trip ${slice.trip}`}`, ...rest];
  });
  canvas.onpointerdown = () => (dragged = 0);
  canvas.onclick = (event) => dragged < 4 && choose(sliceAt(event)?.item ?? null, "timeline");
  canvas.onwheel = (event) => {
    event.preventDefault();
    from += (event.deltaX * span) / canvas.clientWidth;
    zoom(Math.exp(event.deltaY / 400), event.offsetX / canvas.clientWidth);
  };
  overview.onpointerdown = overview.onpointermove = (event) => {
    if (event.buttons) look((event.offsetX / overview.clientWidth) * whole - span / 2, span);
  };
  byId("zoom-in").onclick = () => zoom(0.5);
  byId("zoom-out").onclick = () => zoom(2);
  byId("zoom-all").onclick = () => look(0, whole);

  onChoice.push((view) => {
    const own = view === "timeline" ? [] : data.slices.filter(([id]) => id === chosen?.id);
    const inView = own.some(([, start, time]) => start < from + span && start + time > from);
    look(own.length && !inView ? own[0][1] - span / 4 : from, span);
  });
  addEventListener("resize", draw);
  draw();
}

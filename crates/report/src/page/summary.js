// The heading, the bar that divides the mean run, the advice and the notes.
{
  const COLOURS = ["#2f9e77", "#6f9bea", "#a673d9", "#aab2bf", "#e8a33d", "#d8dde5"];
  const perRun = (time) => formatTime(time / (run.count || 1));
  const steps = counted(items.filter((item) => item.isStep).length, "step");
  document.title = `${run.label} · kerngraph profile`;
  byId("name").textContent = run.label;
  if (isProgram) {
    const graphs = counted(items.filter((item) => item.kind === "graph").length, "graph");
    byId("about").append(element("b", "", perRun(run.total)), ` · ${graphs} · ${steps} · ${data.device}`);
    byId("timeline").querySelector("h2").textContent = "Timeline";
  } else {
    byId("about").append(
      element("b", "", run.count ? `${perRun(run.total)} a run` : "It has not run"),
      ` · critical path ${perRun(data.scope.criticalPath)} · ${steps} · ${counted(run.count, "run")} on ${data.device}`,
    );
  }
  data.parts.forEach(([name, time], index) => {
    const [piece, swatch] = [element("div", ""), element("i", "")];
    piece.style.background = swatch.style.background = COLOURS[index];
    piece.style.flex = time;
    byId("parts").append(piece);
    byId("legend").append(element("li", "", swatch, `${name} `, element("b", "", perRun(time)), ` ${formatShare(time)}`));
  });
  byId("advice").hidden = !data.advice.length;
  for (const [code, message, saving, source, help] of data.advice) {
    const price = element("div", "saving", element("b", "", `about ${formatTime(saving)}`), element("small", "", `${formatShare(saving)} of the run`));
    const lines = [element("b", "", message), element("small", "", `${code} · ${source}`), ...help.map((line) => element("div", "", `${line}.`))];
    byId("advice").lastElementChild.append(element("li", "", price, element("div", "words", ...lines)));
  }
  byId("notes").append(...data.notes.map((note) => element("li", "", `${note}.`)));
  byId("scale").style.background = `linear-gradient(to right, ${heat(0)}, ${heat(0.5)}, ${heat(1)})`;
}

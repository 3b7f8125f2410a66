// The run: a row for each lane, and a bar for each phase of each batch. Times are in microseconds.

const [AXIS, NAMES] = [20, 124];
const LANE = clamp(Math.floor((0.36 * innerHeight) / plan.run?.lanes.length), 20, 32);
const BARS_AT_FIRST = 32; // on the busiest lane

function orderedLanes() {
  const order = ["host", ...devices.keys()];
  const rank = (lane) => 2 * order.indexOf(lane.device) + lane.bars.some((bar) => bar.phase === "dispatch");
  const lanes = plan.run.lanes.map((lane) => {
    const bars = lane.bars.map(([start, end, batch, stage, phase]) => ({
      start,
      end,
      batch,
      stage,
      phase,
      lane,
    }));
    const name = lane.device === "host" ? lane.name.replace(/^[^#]*[^# ]/, bars[0].phase) : lane.name;
    return { ...lane, name, bars };
  });
  const byName = (a, b) =>
    a.device === "host"
      ? a.bars[0].start - b.bars[0].start
      : a.name.localeCompare(b.name, "en", { numeric: true });
  return lanes.sort((a, b) => rank(a) - rank(b) || byName(a, b));
}

function tickShapes(from, to, xOf, height) {
  const rough = (to - from) / Math.max(1, (xOf(to) - NAMES) / 80);
  const step = [1, 2, 5, 10]
    .map((digit) => digit * 10 ** Math.floor(Math.log10(rough)))
    .find((size) => size >= rough);
  const shapes = [];
  for (let time = Math.ceil(from / step) * step; xOf(time) < xOf(to) - 24; time += step) {
    const label =
      step >= 1e5 ? `${+(time / 1e6).toFixed(1)} s` : `${(+(time / 1e3).toFixed(3)).toLocaleString("en")} ms`;
    shapes.push(
      svg("line", { x1: xOf(time), x2: xOf(time), y1: AXIS - 3, y2: height }),
      text(xOf(time), 12, "tick", label),
    );
  }
  return shapes;
}

function showTip({ start, end, batch, stage, phase, lane }, event) {
  const isSimulator = isSimulated(lane.device) && phase !== "convert";
  const tip = byId("tip");
  refill(
    tip,
    html("b", {}, stage === phase ? phase : `${phase} ${stage}`),
    ` · ${phase === "decode" ? "frame" : "batch"} ${batch}`,
    html("p", {}, `${duration((end - start) / 1e6)} measured${isSimulator ? ", on the simulator" : ""}`),
  );
  tip.hidden = false;
  tip.style.left = `${clamp(event.clientX - tip.offsetWidth / 2, 8, innerWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${event.clientY - tip.offsetHeight - 16}px`;
}

function describeTimeline(lanes) {
  const { shown, batches } = plan.run;
  const phases = new Set(lanes.flatMap((lane) => lane.bars.map((bar) => bar.phase)));
  const key = ["prepare", "dispatch", "collect", "convert"].filter((phase) => phases.has(phase));
  refill(
    byId("phases"),
    key.map((phase) => html("span", { class: phase }, html("span", { class: "dot" }), phase)),
  );
  const kept =
    shown < batches
      ? `Only the last ${shown.toLocaleString("en")} of ${count(batches, "batch", "batches")} are kept`
      : count(batches, "batch", "batches");
  const caveat =
    simulatedDevices() &&
    html(
      "span",
      { class: "warning" },
      `The bars of ${simulatedDevices()} time a simulation, not the hardware.`,
    );
  refill(byId("timeline-note"), `${kept}, in measured wall time. `, caveat);
}

function startTimeline() {
  const lanes = orderedLanes();
  const chart = byId("lanes").firstElementChild;
  const height = AXIS + lanes.length * LANE;
  const first = smallest(lanes.map((lane) => lane.bars[0].start));
  const whole = Math.max(1, largest(lanes.map((lane) => lane.bars.at(-1).end)) - first);
  // It opens on the middle of the run, where the pipeline is full.
  let span = whole * Math.min(1, BARS_AT_FIRST / largest(lanes.map((lane) => lane.bars.length)));
  let from = first + (whole - span) / 2;
  let barOfElement = new Map();
  const width = () => Math.max(1, chart.clientWidth - NAMES - 4); // a thin last bar must not fall off the edge
  const xOf = (time) => NAMES + ((time - from) / span) * width();

  const barShapes = (lane, y) => {
    const covered = {}; // by phase: a bar that another one hides is left out
    return lane.bars.map((bar) => {
      const [left, right] = [Math.max(NAMES, xOf(bar.start)), Math.min(NAMES + width(), xOf(bar.end))];
      if (right < left || right <= covered[bar.phase]) return null;
      const size = Math.max(2, right - left - 1);
      covered[bar.phase] = left + size;
      const tall = (LANE - 6) / (bar.phase === "prepare" || bar.phase === "collect" ? 2 : 1);
      const element = svg("rect", {
        class: `bar ${bar.phase}`,
        x: left,
        y: y + 3 + (bar.phase === "collect") * tall,
        width: size,
        height: tall,
        rx: Math.min(2.5, size / 4),
      });
      barOfElement.set(element, bar);
      const labels = bar.phase === "dispatch" ? [`${bar.stage} #${bar.batch}`, `#${bar.batch}`] : [];
      const label = labels.find((words) => size > 3 + 6.6 * words.length);
      return [element, label && text(left + size / 2, y + LANE / 2 + 3.5, "number", label)];
    });
  };
  const draw = oncePerFrame(() => {
    barOfElement = new Map();
    const top = (index) => AXIS + index * LANE;
    const stripes = lanes.map((_, i) =>
      svg("rect", { class: "stripe", x: NAMES, y: top(i) + 1, width: width(), height: LANE - 2 }),
    );
    const rows = lanes.map((lane, i) =>
      svg(
        "g",
        { colour: deviceColour(lane.device) },
        svg("rect", { class: "badge", y: top(i) + LANE / 2 - 4.5, width: 9, height: 9, rx: 3 }),
        text(
          15,
          top(i) + LANE / 2 + 4,
          "lane",
          lane.name.length > 18 ? `…${lane.name.slice(-17)}` : lane.name,
        ),
        barShapes(lane, top(i)),
      ),
    );
    refill(chart, stripes, tickShapes(from, from + span, xOf, height), rows);
  });
  const show = (start, length) => {
    span = length;
    from = clamp(start, first, first + whole - span);
    draw();
  };
  const zoomTime = (factor, share = 0.5) => {
    const length = clamp(span / factor, Math.min(20, whole), whole);
    show(from + (span - length) * share, length);
  };
  const point = (event) => {
    const bar = event.type === "pointermove" && barOfElement.get(event.target);
    state.lit = bar ? boxOfSpan(bar.stage, bar.lane.device) : null;
    if (state.lit && !isOnScreen(state.lit)) centreOn(state.lit);
    chart.classList.toggle("focused", Boolean(bar));
    for (const [element, other] of barOfElement) element.classList.toggle("lit", other.batch === bar?.batch);
    if (bar) showTip(bar, event);
    else byId("tip").hidden = true;
    drawGraph();
  };
  const wheel = (event) => {
    event.preventDefault();
    const share = clamp((event.clientX - chart.getBoundingClientRect().left - NAMES) / width(), 0, 1);
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) show(from + (event.deltaX / width()) * span, span);
    else zoomTime(Math.exp(-clamp(event.deltaY, -25, 25) / 100), share);
  };

  chart.style.height = `${height}px`;
  describeTimeline(lanes);
  onDrag(chart, (dx) => show(from - (dx / width()) * span, span));
  chart.addEventListener("wheel", wheel, { passive: false });
  chart.addEventListener("pointermove", point);
  chart.addEventListener("pointerleave", point);
  chart.addEventListener("click", () => state.lit && goTo(state.lit));
  byId("time-in").onclick = () => zoomTime(1.6);
  byId("time-out").onclick = () => zoomTime(1 / 1.6);
  byId("time-fit").onclick = () => show(first, whole);
  new ResizeObserver(draw).observe(byId("lanes"));
}

// What the panel shows while nothing is selected.

const simulatedDevices = () =>
  plan.loads_s
    .map(([name]) => name)
    .filter(isSimulated)
    .join(" and ");
const cosineText = ({ cosine }) => (cosine === null ? "–" : cosine.toFixed(6));

function tile(title, value, unit, remark) {
  return html("div", { class: "tile" }, note(title), html("b", {}, value, html("small", {}, unit)), remark);
}

function tiles() {
  const simulated = simulatedDevices();
  const caveat = simulated
    ? html("p", { class: "note warning" }, `With ${simulated} simulated: not the hardware's speed`)
    : note(`${count(plan.run?.batches ?? 0, "batch", "batches")} on this machine`);
  return html(
    "div",
    { class: "tiles" },
    tile("Predicted", rate(plan.fps), UNIT, note(`Modelled. Latency ${duration(plan.latency_s)}`)),
    plan.run && tile("Measured", rate(plan.run.fps), UNIT, caveat),
    tile("Bottleneck", plan.bottleneck, "", note(`Modelled at ${duration(1 / plan.fps)} a batch`)),
  );
}

function loadSection() {
  const rows = plan.loads_s.map(([name, load]) => {
    const basis = devices.get(name)?.basis ?? "modelled";
    return {
      name,
      colour: deviceColour(name),
      value: load,
      text: duration(load),
      basis,
      chief: name === plan.bottleneck,
    };
  });
  const sources = plan.devices.map(({ name, costs, simulation }) =>
    note(html("b", {}, name), `: costs are ${costs}.`, simulation && ` Simulated: ${simulation}.`),
  );
  const host = note(
    html("b", {}, "host"),
    ": conversions, scheduling, and the devices that share its cores.",
  );
  const more = html(
    "details",
    {},
    html("summary", { class: "note" }, "Where the costs come from"),
    sources,
    host,
  );
  return section("Load", "a batch, for each lane", meters(rows), more);
}

function busySection() {
  const rows = plan.devices.flatMap(({ name, colour, lanes }) => {
    const totals = plan.run.totals.filter((total) => total.device === name && total.phase === "dispatch");
    const value = sum(totals.map((total) => total.total_s)) / lanes / plan.run.elapsed_s;
    const basis = isSimulated(name) ? "simulator" : "measured";
    return totals.length ? { name, colour, value, text: `${Math.round(100 * value)}%`, basis } : [];
  });
  return rows.length > 0 && section("Busy", "measured share of the run in dispatch", meters(rows, 1));
}

function rivalSection() {
  const rows = [
    { name: "This plan", value: plan.fps, chief: true },
    ...plan.rivals.map(({ name, fps }, index) => ({
      name: index ? `${name} alone` : "By priority",
      value: fps,
    })),
    { name: "Upper bound", value: plan.bound_fps },
  ];
  return section(
    "Compared",
    `modelled ${UNIT}`,
    meters(rows.map((row) => ({ ...row, text: rate(row.value) }))),
  );
}

function fallbackPrice({ fps_without, latency_without_s }) {
  if (fps_without === null) return "not priced";
  const [saved, gain] = [plan.latency_s - latency_without_s, fps_without - plan.fps];
  if (plan.objective === "latency") return saved > 1e-9 ? `costs ${duration(saved)}` : "costs nothing";
  return gain >= 0.05 ? `costs ${rate(gain)} ${UNIT}` : "costs nothing";
}

function fallbackRow(fallback) {
  const { nodes, device, homes, reasons } = fallback;
  const found = [...new Set(nodes.map((name) => groupOfNode.get(name)))];
  const row = {
    colour: deviceColour(homes[0]),
    title: nodes.length > 1 ? `${nodes[0]} and ${nodes.length - 1} more` : nodes[0],
    aside: fallbackPrice(fallback),
    text: `${device} refuses: ${reasons[0]}${reasons.length > 1 ? ` (and ${count(reasons.length - 1, "more reason")})` : ""}`,
  };
  const show = () => (found.length > 1 ? showFallback(fallback, found) : select(found[0]), reveal(found[0]));
  return rowButton(row, show);
}

function accuracySection() {
  const { samples, outputs, layers, rejected } = plan.accuracy;
  const worst = layers
    .filter((layer) => layer.group && layer.own.cosine < 1)
    .sort((a, b) => a.own.cosine - b.own.cosine);
  const row = ({ nodes, own, group }) =>
    rowButton({ colour: errorColour(own), title: nodes[0], aside: cosineText(own) }, () => goTo(group));
  const simulated = simulatedDevices();
  return section(
    "Accuracy",
    `cosine with fp32, the worst of ${count(samples, "frame")}`,
    pairs(outputs.map(([name, found]) => [name, cosineText(found)])),
    worst.length > 0 && [html("h3", {}, "Layers that add the most error"), shortList(worst, row, 5)],
    rejected.length > 0 && [
      html("h3", {}, "Moved during the check"),
      shortList(rejected, (item) => note(item.join(": ")), 3),
    ],
    note(
      simulated ? `Measured with ${simulated} simulated, and not on hardware.` : "Measured on this machine.",
    ),
  );
}

function budgetSection({ min_cosine, cosine, cosine_before, fps_before, moved }) {
  const before = `Before ${count(moved.length, "node")} moved: cosine ${cosine_before.toFixed(4)}, and ${rate(fps_before)} modelled ${UNIT}.`;
  return section(
    "Accuracy budget",
    `cosine ${min_cosine}`,
    html("p", {}, `Met: measured ${cosine.toFixed(4)} on the worst sample.`),
    moved.length > 0 && note(before),
  );
}

function showSummary() {
  const callout = (words) => html("p", { class: "callout" }, words);
  if (!segments.length)
    return refill(byId("summary"), callout("The model has no nodes, so there is nothing to place."));
  const sections = [
    plan.accuracy && accuracySection(),
    !plan.provisional && loadSection(),
    plan.run && busySection(),
    plan.rivals.length > 0 && rivalSection(),
    plan.budget && budgetSection(plan.budget),
    plan.fallbacks.length > 0 &&
      section("Fallbacks", "dearest first, modelled", shortList(plan.fallbacks, fallbackRow)),
  ];
  const provisional =
    "Some sizes are open, so this plan is provisional and has no prediction. Fix them with --shape.";
  refill(
    byId("summary"),
    plan.provisional ? callout(provisional) : tiles(),
    html("div", { class: "columns" }, sections),
  );
}

function showLegend() {
  const entry = (colour, words) => html("div", {}, dot(colour), words);
  const used = plan.loads_s.filter(([name]) => devices.has(name));
  const steps = ERROR_STEPS.map(([least, colour]) =>
    entry(colour, least > 0 ? `cosine ≥ ${least}` : "lower"),
  );
  const byDevice = used.map(([name]) => entry(deviceColour(name), name));
  const converts =
    state.colouring === "device" && plan.diagram.boxes.some((box) => box.kind === "conversion");
  refill(
    byId("legend"),
    state.colouring === "device" ? byDevice : steps,
    converts && entry("var(--solid)", "conversion"),
  );
  byId("key").hidden = !segments.length;
}

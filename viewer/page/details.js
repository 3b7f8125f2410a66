// What the panel shows of the box that is selected.

function showDetails(title, subtitle, ...body) {
  const back = html("button", { click: () => select(null) }, "← Summary");
  refill(
    byId("details"),
    html("div", { class: "heading" }, html("div", {}, html("h2", {}, title), note(subtitle)), back),
    body,
  );
  [byId("details").hidden, byId("summary").hidden] = [false, true];
  byId("panel").scrollTop = 0;
}

const columns = (...sections) => html("div", { class: "columns" }, sections);
const valueList = (title, rows) =>
  rows.length > 0 && [html("h3", {}, title), shortList(rows, (row) => pairs([row]), 8)];

function groupRow(group) {
  const row = {
    colour: deviceColour(homeOf(group)),
    title: group.nodes[0].name,
    aside: duration(group.cost_s),
    text: group.title,
  };
  return rowButton(row, () => goTo(group));
}

function errorSection({ errors, inside }) {
  const row = (name, found) => [
    name,
    `cosine ${cosineText(found)}, error ${found.error?.toExponential(1) ?? "infinite"}`,
  ];
  const rows = errors && [row("Own", errors.own), row("With all before", errors.total)];
  return rows && section("Against fp32", inside ? "its worst layer, measured" : "measured", pairs(rows));
}

function timeSection(box) {
  const totals = (plan.run?.totals ?? []).filter(({ stage, device }) => boxOfSpan(stage, device) === box);
  const rows = totals.map(({ device, phase, count, total_s }) => {
    const basis = phase !== "convert" && isSimulated(device) ? "simulator" : "measured";
    const name = box.homes?.length > 1 ? `${phase} on ${device}` : phase;
    return { name, value: total_s / count, text: duration(total_s / count), basis };
  });
  const caveat =
    rows.some((row) => row.basis === "simulator") && note("A simulator's time says nothing of the hardware.");
  return rows.length > 0 && section("In the run", "measured mean for a batch", meters(rows), caveat);
}

function showGroup(group) {
  const { segment, nodes } = group;
  const quotes = group.quotes.map(([name, cost, refusal]) => {
    const { colour, basis } = devices.get(name);
    return {
      name,
      colour,
      basis,
      refusal,
      value: cost,
      text: duration(cost),
      chief: segment.homes.includes(name),
    };
  });
  const nodeSection = (node, index) =>
    section(
      index ? `Fused in: ${node.op}` : node.op,
      node.name,
      pairs(node.attributes),
      valueList("Reads", node.inputs),
      valueList("Writes", node.outputs),
    );
  showDetails(
    nodes[0].name,
    `${nodes.map((node) => node.op).join(" + ")}, in segment ${segment.name} on ${segment.device}`,
    html("p", { class: "callout", colour: deviceColour(segment.device) }, group.why),
    columns(section("Cost on each device", "", meters(quotes)), errorSection(group), nodes.map(nodeSection)),
  );
}

function showSegment(box) {
  const { basis, costs } = devices.get(box.device);
  const dearest = [...box.groups].sort((a, b) => b.cost_s - a.cost_s);
  showDetails(
    `Segment ${box.name}`,
    `${count(sum(box.groups.map((group) => group.nodes.length)), "node")} on ${box.title}`,
    columns(
      section(
        "Cost",
        `${duration(box.cost_s)} a batch, with its launch`,
        note(`Costs are ${costs}.`),
        valueList("Takes", box.inputs),
        valueList("Gives", box.outputs),
      ),
      timeSection(box),
      errorSection(box),
      section("Dearest nodes", basis, shortList(dearest, groupRow)),
    ),
  );
}

function showConversion(box) {
  const steps = box.steps.map(([kind, change, payer, cost]) => ({
    name: `${kind} ${change}`,
    colour: deviceColour(payer),
    value: cost,
    text: duration(cost),
  }));
  const payers = note("A transfer takes its device's time, and any other step the host's.");
  showDetails(
    box.title,
    box.value.join(": "),
    columns(section("Steps", "modelled", meters(steps), payers), timeSection(box)),
  );
}

function showFallback(fallback, found) {
  const { nodes, places, device, homes, reasons, crossings, fps_without } = fallback;
  const without =
    fps_without === null
      ? ""
      : ` If it took them at no cost, the plan would reach ${rate(fps_without)} modelled ${UNIT}.`;
  select(found[0]);
  showDetails(
    `Refused by ${device}`,
    `${count(nodes.length, "node")} in ${count(places, "place")}, run on ${homes.join(" and ")}`,
    html(
      "p",
      { class: "callout" },
      `${count(crossings, "value crosses", "values cross")} between them and ${device}.${without}`,
    ),
    columns(
      section(
        "Reasons",
        "",
        shortList(reasons, (reason) => note(reason)),
      ),
      section("Nodes", devices.get(homes[0]).basis, shortList(found, groupRow, 12)),
    ),
  );
}

function select(box) {
  state.selected = box;
  drawGraph();
  if (!box) [byId("details").hidden, byId("summary").hidden] = [true, false];
  else if (box.nodes) showGroup(box);
  else if (box.inside) showSegment(box);
  else if (box.steps) showConversion(box);
  else showDetails(box.value[0], `An ${box.kind} of the model: ${box.value[1]}`);
}

function goTo(box) {
  reveal(box);
  select(box);
}

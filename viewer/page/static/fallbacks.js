// The nodes that a listed device cannot run, by op and reason.

function showFallback(fallback) {
  const { op, nodes, places, device, homes, reasons, crossings, price, advice } = fallback;
  const found = [...new Set(nodes.map((name) => sheet.groupOfNode.get(name)))];
  state.selected = found[0];
  reveal(found[0]);
  showDetails(
    op ? `${op}, refused by ${device}` : `Refused by ${device}`,
    `${count(nodes.length, "node")} in ${count(places, "place")}, run on ${homes.join(" and ")}`,
    callout(`If ${device} ran them: ${price}. ${advice}`),
    columns(
      section(
        "Because",
        "",
        shortList(reasons, (reason) => note(reason), 4),
        crossings > 0 && note(`${count(crossings, "value crosses", "values cross")} between them and ${device}.`),
      ),
      section("Nodes", "", shortList(found, groupRow, 12)),
    ),
  );
}

function fallbackRow(fallback) {
  const { op, nodes, device, homes, reason, price, advice } = fallback;
  const row = {
    colour: deviceColour(op ? homes[0] : device),
    title: op ? `${nodes.length} ${op}` : html("b", {}, `${device} refuses ${count(nodes.length, "node")}`),
    aside: price,
    text: op ? reason : advice,
  };
  return rowButton(row, () => showFallback(fallback));
}

function fallbackSection() {
  const { fallbacks, fallback_totals, fallback_meaning } = sheet;
  const nodes = new Set(fallback_totals.flatMap((total) => total.nodes));
  const ofDevice = (total) => {
    const rows = fallbacks.filter(({ device }) => device === total.device);
    return [fallbackRow(total), html("div", { class: "indented" }, shortList(rows, fallbackRow))];
  };
  const aside = `${count(nodes.size, "node")}, with modelled prices`;
  return wide(section("Fallbacks", aside, fallback_totals.map(ofDevice), note(fallback_meaning)));
}

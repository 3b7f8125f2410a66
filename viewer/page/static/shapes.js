// How each kind of box looks.

const text = (x, y, classes, ...content) => svg("text", { x, y, class: classes }, content);

function segmentFace(box) {
  const { width, open } = box;
  const cost = `${duration(box.cost_s)} ${basisOf(box.device)}`;
  return [
    open && svg("path", { class: "head", d: `M1 ${HEAD}V10q0 -9 9 -9H${width - 10}q9 0 9 9V${HEAD}z` }),
    svg("rect", { class: "badge", x: 12, y: 11, width: 16, height: 16, rx: 5 }),
    svg("path", {
      class: "chevron",
      d: open ? "M16.5 17.5l3.5 3.5l3.5 -3.5" : "M18.5 15.5l3.5 3.5l-3.5 3.5",
    }),
    text(36, 24, "strong", box.title),
    text(width - 12, 23, "small end", `${box.name} · ${cost}`),
    text(12, 44, "small", box.note),
    text(width - 12, 44, "small end", tagLine(box.tag, box.mark)),
  ];
}

const tagLine = (tag, mark) => [
  svg("tspan", { class: "tag" }, tag),
  mark && [" · ", svg("tspan", { class: "mark" }, mark)],
];

/** Its strip shows how its load is shared out over the devices. */
function stepFace({ width, title, runs, note, tag, loads_s }) {
  const scale = (width - 24) / (sum(loads_s.map(([, load]) => load)) || 1);
  const strip = loads_s.map(([name, load], index) => {
    const x = 12 + scale * sum(loads_s.slice(0, index).map(([, before]) => before));
    const size = { width: Math.max(2, scale * load - 2), height: 5, rx: 2.5 };
    return svg("rect", { class: "badge", colour: deviceColour(name), x, y: 65, ...size });
  });
  return [
    text(12, 22, "strong", title),
    text(width - 12, 21, "small end", runs),
    text(12, 40, "small", note),
    text(12, 57, "small", tagLine(tag)),
    strip,
  ];
}

function face(box) {
  const middle = box.width / 2;
  switch (box.kind) {
    case "segment":
      return segmentFace(box);
    case "step":
      return stepFace(box);
    case "group":
      return [
        text(middle, 16, "strong middle", box.title),
        text(middle, 30, "small middle", box.note),
        text(middle, 44, "small middle", tagLine(box.tag, box.mark)),
      ];
    case "rule":
    case "conversion":
      return [text(middle, 16, "strong middle", box.title), text(middle, 29, "small middle", box.note)];
    case "label":
    case "port":
      return text(middle, box.height / 2 + 3.5, "small middle", box.title);
    default:
      return text(middle, box.height / 2 + 4, "middle", box.title);
  }
}

const isActive = (box) => Boolean(box.value || box.step || box.inside || box.nodes);

function boxShape(box) {
  const [x, y] = originOf(box);
  const { width, height, kind } = box;
  const outline = { width, height, rx: { segment: 10, step: 10, group: 7, rule: 7 }[kind] ?? height / 2 };
  const active = isActive(box);
  const attributes = {
    class: `box ${kind}${box.open ? " open" : ""}`,
    transform: `translate(${x + box.left} ${y + box.top})`,
    colour: box.open && state.byError ? NEUTRAL : boxColour(box),
    ...(active && { tabindex: -1, role: "button", "aria-expanded": box.inside && Boolean(box.open) }),
  };
  const halo = active && svg("rect", { class: "halo", ...outline });
  return svg("g", attributes, halo, svg("rect", { class: "body", ...outline }), face(box));
}

function wireShape(wire) {
  const transform = `translate(${originOf(wire.source).join(" ")})`;
  return svg("path", { class: wire.routed ? "link" : "link unrouted", transform, d: wirePath(wire) });
}

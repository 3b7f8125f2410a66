// How each kind of box looks.

const text = (x, y, classes, ...content) => svg("text", { x, y, class: classes }, content);

function segmentFace(box) {
  const { width, open } = box;
  const cost = `${duration(box.cost_s)} ${devices.get(box.device).basis}`;
  const forced = box.groups.every((group) => group.mark === box.groups[0].mark) && box.groups[0].mark;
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
    markFace(forced, width),
  ];
}

function markFace(mark, width) {
  if (!mark) return null;
  return [
    svg("rect", { class: "mark", x: width - 58, y: -9, width: 48, height: 13, rx: 6.5 }),
    text(width - 34, 0.5, "middle", mark),
  ];
}

function face(box) {
  const middle = box.width / 2;
  switch (box.kind) {
    case "segment":
      return segmentFace(box);
    case "group":
      return [
        text(middle, 17, "strong middle", box.title),
        text(middle, 32, "small middle", box.note),
        box.feedsRight && !box.feedsLeft // the shape goes where no wire does
          ? text(middle - 7, box.height + 14, "small shape end", box.shape)
          : text(middle + 7, box.height + 14, "small shape", box.shape),
        markFace(box.segment.groups.some((group) => group.mark !== box.mark) && box.mark, box.width + 22),
      ];
    case "conversion":
      return [text(middle, 16, "strong middle", box.title), text(middle, 29, "small middle", box.note)];
    case "label":
    case "port":
      return text(middle, box.height / 2 + 3.5, "small middle", box.title);
    default:
      return text(middle, box.height / 2 + 4, "middle", box.title);
  }
}

function boxShape(box) {
  const [x, y] = originOf(box);
  const { width, height, kind } = box;
  const outline = { width, height, rx: { segment: 10, group: 7 }[kind] ?? height / 2 };
  const active = kind !== "label" && kind !== "port";
  const attributes = {
    class: `box ${kind}${box.open ? " open" : ""}`,
    transform: `translate(${x + box.left} ${y + box.top})`,
    colour: box.open && state.colouring !== "device" ? NEUTRAL : boxColour(box),
    ...(active && { tabindex: 0, role: "button", "aria-expanded": box.inside && Boolean(box.open) }),
  };
  const halo = active && svg("rect", { class: "halo", ...outline });
  return svg("g", attributes, halo, svg("rect", { class: "body", ...outline }), face(box));
}

function wireShape(wire) {
  const transform = `translate(${originOf(wire.source).join(" ")})`;
  return svg("path", { class: wire.routed ? "link" : "link unrouted", transform, d: wirePath(wire) });
}

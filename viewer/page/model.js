// The plan, indexed, and the state that the parts of the page share.

const plan = JSON.parse(byId("content").textContent);
const devices = new Map(plan.devices.map((device) => [device.name, device]));
const segments = plan.diagram.boxes.filter((box) => box.kind === "segment");
const groups = segments.flatMap(
  (segment) => (segment.groups = segment.inside.boxes.filter((box) => box.nodes)),
);
const groupOfNode = new Map(groups.flatMap((group) => group.nodes.map((node) => [node.name, group])));
const boxOfStage = new Map(plan.diagram.boxes.map((box) => [box.name ?? box.stage, box]));
for (const segment of segments) for (const box of segment.inside.boxes) box.segment = segment;

const state = { selected: null, lit: null, colouring: plan.accuracy ? "own" : "device" };

const UNIT = plan.run?.frames_a_batch > 1 ? "batches/s" : plan.unit;
const NEUTRAL = "var(--wire)";
const deviceColour = (name) => devices.get(name)?.colour ?? NEUTRAL;
const isSimulated = (name) => Boolean(devices.get(name)?.simulation);
const homeOf = (box) => (box.segment ?? box).device;

/** A batch that ran before the plan was made again may name a segment that is now another. */
function boxOfSpan(stage, device) {
  const box = boxOfStage.get(stage);
  return box && (!box.homes || box.homes.includes(device)) ? box : null;
}

// A group, and a segment, has the errors of its worst layer.
for (const layer of plan.accuracy?.layers ?? []) {
  const group = (layer.group = groupOfNode.get(layer.nodes.at(-1)));
  for (const box of group ? [group, group.segment] : []) {
    box.errors ??= { own: layer.own, total: layer.total };
    for (const kind of ["own", "total"])
      if (layer[kind].cosine < box.errors[kind].cosine) box.errors[kind] = layer[kind];
  }
}

// The least cosine of each step, on a ramp that falls in lightness, so that it reads without its hues.
const ERROR_STEPS = [
  [0.99999, "#a9b4c2"],
  [0.9999, "#f2c744"],
  [0.999, "#f08a2c"],
  [0.99, "#d6403f"],
  [-Infinity, "#a01a8c"],
];
const errorColour = ({ cosine }) => ERROR_STEPS.find(([least]) => cosine >= least)[1];

function boxColour(box) {
  if (state.colouring === "device") return deviceColour(homeOf(box));
  return box.errors ? errorColour(box.errors[state.colouring]) : NEUTRAL;
}

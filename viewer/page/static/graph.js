// The graph. Only what is in sight has an element, so a plan of any size pans at the same speed.

const [FAR, REMOTE] = [0.22, 0.05]; // the scales below which text, and then all but segments, are left out
const MOST_WIRES = 1500;
const drawn = new Map(); // elements, by box or wire
const boxOfElement = new WeakMap();

function inSight() {
  const { x, y, scale } = camera;
  const [boxes, wires] = [[], []];
  const gather = (diagram, [dx, dy]) => {
    const [left, top] = [-x / scale - dx - 200, -y / scale - dy - 200];
    const [right, bottom] = [left + stage.clientWidth / scale + 400, top + stage.clientHeight / scale + 400];
    const taken = new Set();
    for (const box of diagram.boxes) {
      if (box.top > bottom || box.top + box.height < top || box.left > right || box.left + box.width < left)
        continue;
      if (scale < REMOTE) {
        // From afar, one segment for every few pixels is enough.
        const pixel = `${Math.round((box.centre * scale) / 3)} ${Math.round((box.top * scale) / 3)}`;
        if (box.inside && !taken.has(pixel)) {
          boxes.push(box);
          taken.add(pixel);
        }
        continue;
      }
      boxes.push(box);
      if (box.open) gather(box.inside, originOf({ segment: box }));
    }
    for (const wire of scale < REMOTE ? [] : diagram.wires) {
      const crosses = wire.source.top < bottom && wire.target.top > top;
      const endsHere = wire.source.top > top || wire.target.top < bottom;
      if (crosses && (wire.routed || endsHere) && wires.length < MOST_WIRES) wires.push(wire);
    }
  };
  gather(sheet.diagram, [0, 0]);
  return new Set([...boxes, ...wires]);
}

const focusedBox = () => boxOfElement.get(document.activeElement);


function elementOf(item) {
  if (!drawn.has(item)) {
    const element = item.kind ? boxShape(item) : wireShape(item);
    byId(item.open ? "frames" : item.kind ? "boxes" : "links").append(element);
    drawn.set(item, element);
    boxOfElement.set(element, item);
  }
  return drawn.get(item);
}

const drawGraph = oncePerFrame(() => {
  const [wanted, selected] = [inSight(), standIn(state.selected)];
  if (focusedBox()) wanted.add(focusedBox());
  for (const [item, element] of drawn) {
    if (wanted.has(item)) continue;
    element.remove();
    drawn.delete(item);
  }
  for (const item of wanted) {
    const { classList } = elementOf(item);
    const ends = item.source?.segment ? [item.source, item.target] : [item];
    classList.toggle("selected", ends.includes(selected));
    classList.toggle("lit", item === state.lit);
  }
  byId("world").setAttribute("transform", `translate(${camera.x} ${camera.y}) scale(${camera.scale})`);
  stage.classList.toggle("far", camera.scale < FAR);
  stage.classList.toggle("remote", camera.scale < REMOTE);
  drawRailWindow();
});

/** After segments have opened or closed, or the sheet or the colours have changed. */
function rebuildGraph() {
  const focused = standIn(focusedBox());
  place(sheet.diagram, sheet.steps ? 16 : 9);
  for (const element of drawn.values()) element.remove();
  drawn.clear();
  if (focused?.sheet === sheet) elementOf(focused).focus({ preventScroll: true });
  stage.classList.toggle("by-error", state.byError);
  byId("open-all").textContent = sheet.segments.every((box) => box.open) ? "Collapse all" : "Expand all";
  drawRail();
  drawGraph();
}

/** Opens or closes segments, while `still`, or what stands for it, keeps its place on the screen. */
function setOpen(boxes, open, still) {
  const before = screenPlace(standIn(still));
  for (const box of boxes) box.open = open;
  rebuildGraph();
  const after = screenPlace(standIn(still));
  moveBy(before.centre - after.centre, before.top - after.top);
}

function toggleAll() {
  const { segments } = sheet;
  const first = segments.find((box) => camera.y + (box.top + box.height) * camera.scale > 0);
  const still = state.selected ?? first ?? segments.at(-1);
  setOpen(segments, !segments.every((box) => box.open), still);
  if (state.selected) bringOnScreen(standIn(still));
  else if (fittingScale() >= READABLE) fit();
  else if (still.open) moveTo(camera.x, Math.min(camera.y, MARGIN));
  else bringOnScreen(still);
}

/** Brings a box to the middle, large enough to read. */
function reveal(box) {
  openSheet(box.sheet);
  if (box.segment && !box.segment.open) setOpen([box.segment], true, box.segment);
  camera.scale = Math.max(camera.scale, READABLE);
  centreOn(box);
}

function focusBox(box) {
  elementOf(box).focus({ preventScroll: true });
  bringOnScreen(box);
}

/** Tab walks the boxes in the order that they run, from the first on the screen, and leaves at either end. */
function walk(event) {
  const boxes = sheet.diagram.boxes.flatMap((box) => (box.open ? [box, ...box.inside.boxes] : box)).filter(isActive);
  const index = boxes.indexOf(focusedBox());
  const first = !event.shiftKey && (boxes.find(isOnScreen) ?? boxes[0]);
  const next = index < 0 ? first : boxes[index + (event.shiftKey ? -1 : 1)];
  if (!next) return stage.focus();
  event.preventDefault();
  focusBox(next);
}

function activate(event) {
  const box = boxOfElement.get(event.target.closest(".box[tabindex]"));
  if (!box) return event.key || backToSummary();
  const onHead = event.key || event.clientY - stage.getBoundingClientRect().top < screenPlace(box).bottom;
  if (box.inside && (!box.open || onHead)) {
    setOpen([box], !box.open, box);
    const below = screenPlace(box).top + Math.min(box.height, 320) * camera.scale - stage.clientHeight;
    if (box.open && camera.scale < READABLE) reveal(box);
    else if (box.open && below > 0) moveBy(0, -below);
  }
  if (box.runs) enter(box);
  else select(box);
}

function startGraph() {
  stage.addEventListener("click", activate);
  stage.addEventListener("keydown", (event) => event.key === "Tab" && walk(event));
  onKeys(stage, { Enter: activate, " ": activate });
  byId("open-all").onclick = toggleAll;
}

// The graph's camera. Only what is in sight has an element, so a plan of any size pans at the same speed.

const READABLE = 0.62;
const [FAR, REMOTE] = [0.22, 0.05]; // the scales below which text, and then all but segments, are left out
const MOST_WIRES = 1500;
const stage = byId("graph");
const camera = { x: 0, y: 0, scale: 1 };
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
  gather(plan.diagram, [0, 0]);
  return new Set([...boxes, ...wires]);
}

const drawGraph = oncePerFrame(() => {
  const wanted = inSight();
  for (const [item, element] of drawn) {
    if (wanted.has(item)) continue;
    element.remove();
    drawn.delete(item);
  }
  for (const item of wanted) {
    if (!drawn.has(item)) {
      const element = item.kind ? boxShape(item) : wireShape(item);
      byId(item.open ? "frames" : item.kind ? "boxes" : "links").append(element);
      drawn.set(item, element);
      boxOfElement.set(element, item);
    }
    const { classList } = drawn.get(item);
    const ends = item.source?.segment ? [item.source, item.target] : [item];
    classList.toggle("selected", ends.includes(state.selected));
    classList.toggle("lit", item === state.lit);
  }
  byId("world").setAttribute("transform", `translate(${camera.x} ${camera.y}) scale(${camera.scale})`);
  stage.classList.toggle("far", camera.scale < FAR);
  stage.classList.toggle("remote", camera.scale < REMOTE);
  drawRailWindow();
});

/** After segments have opened or closed, or the colours have changed. */
function rebuildGraph() {
  place(plan.diagram, 9);
  for (const element of drawn.values()) element.remove();
  drawn.clear();
  stage.classList.toggle("by-error", state.colouring !== "device");
  byId("open-all").textContent = segments.some((segment) => !segment.open) ? "Expand all" : "Collapse all";
  drawRail();
  drawGraph();
}

function drawRail() {
  const canvas = byId("rail").firstElementChild;
  [canvas.width, canvas.height] = [1, 2000];
  const [pen, scale] = [canvas.getContext("2d"), canvas.height / plan.diagram.height];
  const byError = state.colouring !== "device";
  for (const box of segments.flatMap((segment) => (segment.open && byError ? segment.groups : segment))) {
    if (boxColour(box) === NEUTRAL) continue;
    pen.fillStyle = boxColour(box);
    pen.fillRect(0, (originOf(box)[1] + box.top - 12) * scale, 1, Math.max(1, (box.height + 24) * scale));
  }
}

function drawRailWindow() {
  const height = plan.diagram.height * camera.scale;
  const [top, bottom] = [-camera.y, stage.clientHeight - camera.y].map((y) =>
    clamp((100 * y) / height, 0, 100),
  );
  byId("rail").hidden = height <= stage.clientHeight;
  Object.assign(byId("rail").lastElementChild.style, { top: `${top}%`, height: `${bottom - top}%` });
}

/** Some of the graph always stays in sight. */
function moveTo(x, y) {
  camera.x = clamp(x, 60 - plan.diagram.width * camera.scale, stage.clientWidth - 60);
  camera.y = clamp(y, 60 - plan.diagram.height * camera.scale, stage.clientHeight - 60);
  drawGraph();
}

const fittingScale = () =>
  Math.min(
    1.15,
    Math.max(1, stage.clientWidth - 60) / plan.diagram.width,
    Math.max(1, stage.clientHeight - 40) / plan.diagram.height,
  );

function zoom(factor, x = stage.clientWidth / 2, y = stage.clientHeight / 2) {
  const ratio = clamp(camera.scale * factor, Math.min(0.3, fittingScale()), 3) / camera.scale;
  camera.scale *= ratio;
  moveTo(x - (x - camera.x) * ratio, y - (y - camera.y) * ratio);
}

function fit() {
  const scale = (camera.scale = fittingScale());
  moveTo(
    (stage.clientWidth - plan.diagram.width * scale) / 2,
    (stage.clientHeight - plan.diagram.height * scale) / 2,
  );
}

/** The whole graph if it can be read so, and otherwise its start. */
function showStart() {
  if (fittingScale() >= READABLE) return fit();
  camera.scale = clamp((stage.clientWidth - 80) / plan.diagram.width, READABLE, 0.9);
  const first = plan.diagram.boxes.find((box) => box.row === 0);
  const centre =
    plan.diagram.width * camera.scale < stage.clientWidth ? plan.diagram.width / 2 : first.centre;
  moveTo(stage.clientWidth / 2 - centre * camera.scale, 24);
}

/** Opens or closes segments, while `still` keeps its place on the screen. */
function setOpen(boxes, open, still) {
  const [centre, top] = [still.centre, still.top];
  for (const box of boxes) box.open = open;
  rebuildGraph();
  moveTo(camera.x + (centre - still.centre) * camera.scale, camera.y + (top - still.top) * camera.scale);
}

/** Brings a box to the middle, large enough to read. */
function reveal(box) {
  if (box.segment && !box.segment.open) setOpen([box.segment], true, box.segment);
  camera.scale = Math.max(camera.scale, 0.9);
  centreOn(box);
}

function isOnScreen(box) {
  const { x, y, scale } = camera;
  const across = x + box.left * scale < stage.clientWidth && x + (box.left + box.width) * scale > 0;
  return across && y + box.top * scale < stage.clientHeight - 20 && y + (box.top + box.height) * scale > 20;
}

function centreOn(box) {
  const [[x, y], { scale }] = [originOf(box), camera];
  const above = Math.max(24, (stage.clientHeight - box.height * scale) / 2);
  moveTo(stage.clientWidth / 2 - (x + box.centre) * scale, above - (y + box.top) * scale);
}

function activate(event) {
  const box = boxOfElement.get(event.target.closest("[tabindex]"));
  const onHead =
    !event.clientY ||
    event.clientY - stage.getBoundingClientRect().top < camera.y + (box?.top + HEAD) * camera.scale;
  if (box?.inside && (!box.open || onHead)) {
    setOpen([box], !box.open, box);
    const below = camera.y + (box.top + Math.min(box.height, 320)) * camera.scale - stage.clientHeight;
    if (box.open && camera.scale < READABLE) reveal(box);
    else if (box.open && below > 0) moveTo(camera.x, camera.y - below);
    if (event.key) requestAnimationFrame(() => drawn.get(box)?.focus());
  }
  select(box ?? null);
}

function startGraph() {
  rebuildGraph();
  showStart();
  onDrag(stage, (dx, dy) => moveTo(camera.x + dx, camera.y + dy));
  stage.addEventListener("click", activate);
  stage.addEventListener("keydown", (event) => ["Enter", " "].includes(event.key) && activate(event));
  const wheel = (event) => {
    event.preventDefault();
    const { left, top } = stage.getBoundingClientRect();
    if (event.ctrlKey || event.metaKey)
      zoom(Math.exp(-clamp(event.deltaY, -25, 25) / 100), event.clientX - left, event.clientY - top);
    else moveTo(camera.x - event.deltaX, camera.y - event.deltaY);
  };
  stage.addEventListener("wheel", wheel, { passive: false });

  const jump = (event) => {
    const { top, height } = byId("rail").getBoundingClientRect();
    moveTo(
      camera.x,
      stage.clientHeight / 2 - ((event.clientY - top) / height) * plan.diagram.height * camera.scale,
    );
  };
  byId("rail").addEventListener("pointerdown", jump);
  onDrag(byId("rail"), (dx, dy, event) => jump(event));

  byId("zoom-in").onclick = () => zoom(1.3);
  byId("zoom-out").onclick = () => zoom(1 / 1.3);
  byId("fit").onclick = fit;
  byId("open-all").onclick = () => {
    const still =
      segments.find((box) => camera.y + (box.top + box.height) * camera.scale > 0) ?? segments.at(-1);
    setOpen(
      segments,
      segments.some((segment) => !segment.open),
      still,
    );
    if (fittingScale() >= READABLE) fit();
    else moveTo(camera.x, Math.min(camera.y, 24));
  };
  let width = stage.clientWidth;
  new ResizeObserver(() => {
    const before = width;
    width = stage.clientWidth;
    if (before) moveTo(camera.x + (width - before) / 2, camera.y);
    else showStart(); // the page was hidden until now
  }).observe(byId("stage"));
}

// Which part of the graph is on the screen, and how large.

const READABLE = 0.85; // the least scale at which a graph opens
const MARGIN = 24;
const stage = byId("graph");
const camera = { x: 0, y: 0, scale: 1 };

/** Some of the graph always stays in sight. */
function moveTo(x, y) {
  camera.x = clamp(x, 60 - sheet.diagram.width * camera.scale, stage.clientWidth - 60);
  camera.y = clamp(y, 60 - sheet.diagram.height * camera.scale, stage.clientHeight - 60);
  drawGraph();
}

const moveBy = (dx, dy) => moveTo(camera.x + dx, camera.y + dy);

const fittingScale = () =>
  Math.min(
    1.25,
    Math.max(1, stage.clientWidth - 60) / sheet.diagram.width,
    Math.max(1, stage.clientHeight - 40) / sheet.diagram.height,
  );

function zoom(factor, x = stage.clientWidth / 2, y = stage.clientHeight / 2) {
  const ratio = clamp(camera.scale * factor, Math.min(0.3, fittingScale()), 3) / camera.scale;
  camera.scale *= ratio;
  moveTo(x - (x - camera.x) * ratio, y - (y - camera.y) * ratio);
}

function fit() {
  const scale = (camera.scale = fittingScale());
  moveTo(
    (stage.clientWidth - sheet.diagram.width * scale) / 2,
    (stage.clientHeight - sheet.diagram.height * scale) / 2,
  );
}

/** The whole graph if it can be read so, and otherwise its start. */
function showStart() {
  if (fittingScale() >= READABLE) return fit();
  const { width, boxes } = sheet.diagram;
  camera.scale = clamp((stage.clientWidth - 80) / width, READABLE, 1);
  const centre = width * camera.scale < stage.clientWidth ? width / 2 : boxes.find((box) => !box.row).centre;
  moveTo(stage.clientWidth / 2 - centre * camera.scale, MARGIN);
}

/** Where a box is, in pixels from the graph's corner. An open segment is known by its head. */
function screenPlace(box) {
  const [[dx, dy], { x, y, scale }] = [originOf(box), camera];
  const [left, top] = [x + (dx + box.left) * scale, y + (dy + box.top) * scale];
  const [width, height] = [box.width * scale, (box.open ? HEAD : box.height) * scale];
  return { left, top, right: left + width, bottom: top + height, centre: left + width / 2 };
}

/** The least move that shows a box whole, or else its top left corner. */
function wayTo(box) {
  const { left, top, right, bottom } = screenPlace(box);
  const way = (start, end, size) => Math.max(MARGIN / 2 - start, Math.min(0, size - MARGIN - end));
  return [way(left, right, stage.clientWidth), way(top, bottom, stage.clientHeight)];
}

const isOnScreen = (box) => wayTo(box).every((distance) => Math.abs(distance) < MARGIN / 2);
const bringOnScreen = (box) => moveBy(...wayTo(box));

function centreOn(box) {
  const { centre, top } = screenPlace(box);
  const above = Math.max(MARGIN, (stage.clientHeight - box.height * camera.scale) / 2);
  moveBy(stage.clientWidth / 2 - centre, above - top);
}

function drawRail() {
  const canvas = byId("rail").firstElementChild;
  [canvas.width, canvas.height] = [1, 2000];
  const [pen, scale] = [canvas.getContext("2d"), canvas.height / sheet.diagram.height];
  for (const box of sheet.diagram.boxes.flatMap((box) => (box.open && state.byError ? box.groups : box))) {
    if (boxColour(box) === NEUTRAL) continue;
    pen.fillStyle = boxColour(box);
    pen.fillRect(0, (originOf(box)[1] + box.top - 12) * scale, 1, Math.max(1, (box.height + 24) * scale));
  }
}

function drawRailWindow() {
  const height = sheet.diagram.height * camera.scale;
  const [top, bottom] = [-camera.y, stage.clientHeight - camera.y].map((y) =>
    clamp((100 * y) / height, 0, 100),
  );
  byId("rail").hidden = height <= stage.clientHeight;
  Object.assign(byId("rail").lastElementChild.style, { top: `${top}%`, height: `${bottom - top}%` });
}

function startCamera() {
  const wheel = (event) => {
    event.preventDefault();
    const { left, top } = stage.getBoundingClientRect();
    if (event.ctrlKey || event.metaKey) zoom(wheelFactor(event), event.clientX - left, event.clientY - top);
    else moveBy(-event.deltaX, -event.deltaY);
  };
  const jump = (event) => {
    const { top, height } = byId("rail").getBoundingClientRect();
    const depth = ((event.clientY - top) / height) * sheet.diagram.height * camera.scale;
    moveTo(camera.x, stage.clientHeight / 2 - depth);
  };
  onDrag(stage, moveBy);
  stage.addEventListener("wheel", wheel, { passive: false });
  byId("rail").addEventListener("pointerdown", jump);
  onDrag(byId("rail"), (dx, dy, event) => jump(event));
  byId("zoom-in").onclick = () => zoom(1.3);
  byId("zoom-out").onclick = () => zoom(1 / 1.3);
  byId("fit").onclick = fit;

  let width = stage.clientWidth;
  new ResizeObserver(() => {
    const before = width;
    width = stage.clientWidth;
    if (before) moveBy((width - before) / 2, 0);
    else showStart(); // the page was hidden until now
  }).observe(byId("canvas"));
}

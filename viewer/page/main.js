// Starting the page.

const darkness = matchMedia("(prefers-color-scheme: dark)");
const followSystem = () => document.documentElement.classList.toggle("dark", darkness.matches);
darkness.addEventListener("change", followSystem);
followSystem();
byId("theme").onclick = () => document.documentElement.classList.toggle("dark");

byId("model").textContent = plan.model;
byId("facts").textContent = [
  `${count(plan.nodes, "node")} in ${count(segments.length, "segment")}`,
  `placed for ${plan.objective}`,
  ...plan.inputs.map((input) => input.join(" ")),
].join(" · ");

Object.assign(byId("colouring"), { hidden: !plan.accuracy, value: state.colouring });
byId("colouring").onchange = (event) => {
  state.colouring = event.target.value;
  showLegend();
  rebuildGraph();
};

const pan = (dx, dy) => () => moveTo(camera.x + dx, camera.y + dy);
const KEYS = {
  "/": () => byId("search").select(),
  "+": () => zoom(1.3),
  "=": () => zoom(1.3),
  "-": () => zoom(1 / 1.3),
  f: fit,
  Escape: () => select(null),
  ArrowUp: pan(0, 80),
  ArrowDown: pan(0, -80),
  ArrowLeft: pan(80, 0),
  ArrowRight: pan(-80, 0),
};
addEventListener("keydown", (event) => {
  const isTaken = event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select");
  if (isTaken || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
});

if (plan.run) {
  byId("timeline").hidden = false;
  document.querySelector("main").classList.add("with-run");
  startTimeline();
}
showSummary();
showLegend();
startSearch();
startGraph();

"use strict";
// A browser has six connections to a host, so no picture keeps one. A few workers fetch snapshots in
// turn, and only of the cameras that are on the screen.
const WORKERS = 3, STATUS_MS = 1000, PICTURE_MS = 66, PATIENCE_MS = 8000, WIDTH_STEP = 160;

const byId = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));
const copyOf = (id) => byId(id).content.firstElementChild.cloneNode(true);
const cameras = new Map();
const onScreen = new IntersectionObserver((entries) => {
  for (const entry of entries) {
    const camera = cameras.get(entry.target.dataset.name);
    if (camera) camera.visible = entry.isIntersecting;
  }
});

async function ask(path, options = {}) {
  const reply = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS), ...options });
  if (reply.status === 401) location.reload();
  return reply;
}

// Text that has not changed is left alone, so that it can be selected.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function addCamera(name) {
  const card = copyOf("camera");
  const camera = { card, path: `api/streams/${encodeURIComponent(name)}`, askedMs: 0 };
  card.dataset.name = card.querySelector("h2").textContent = name;
  card.querySelector("img").alt = `The annotated picture of ${name}`;
  card.querySelector(".screen").onclick = () => {
    card.classList.toggle("large");
    card.scrollIntoView({ block: "nearest" });
  };
  card.querySelector(".remove").ariaLabel = `Remove ${name}`;
  card.querySelector(".remove").onclick = (event) => {
    if (confirm(`Remove ${name}? Its recordings stay.`)) change(event.target, camera.path, { method: "DELETE" });
  };
  cameras.set(name, camera);
  byId("cameras").append(card);
  onScreen.observe(card);
  return camera;
}

function dropCamera(name) {
  const { card } = cameras.get(name);
  URL.revokeObjectURL(card.querySelector("img").src);
  onScreen.unobserve(card);
  card.remove();
  cameras.delete(name);
}

function figuresOf(stream) {
  const total = (counts) => Object.values(counts).reduce((sum, count) => sum + count, 0);
  const { delivered, dropped, failed } = stream.counts;
  const figures = [[stream.fps.toFixed(1), "frames/s"], [delivered, "delivered"], [total(dropped), "dropped"]];
  if (total(failed)) figures.push([total(failed), "failed"]);
  if (stream.reconnections) figures.push([stream.reconnections, "reconnected"]);
  for (const [step, line] of Object.entries(stream.lines)) {
    figures.push([line.in, `in at ${step}`], [line.out, `out at ${step}`]);
  }
  for (const [step, zone] of Object.entries(stream.zones)) figures.push([zone.count ?? "?", `in ${step}`]);
  return figures.map(([value, meaning]) => {
    const item = document.createElement("li"), number = document.createElement("b");
    number.textContent = value.toLocaleString();
    item.append(number, ` ${meaning}`);
    return item;
  });
}

function showStream(stream) {
  const camera = cameras.get(stream.name) ?? addCamera(stream.name), { card } = camera;
  camera.stream = stream;
  card.dataset.state = stream.state;
  setText(card.querySelector(".state"), stream.state);
  setText(card.querySelector(".url"), stream.url);
  card.querySelector(".figures").replaceChildren(...figuresOf(stream));
  const paused = Object.keys(stream.outputs).filter((kind) => stream.outputs[kind].problem);
  const isPast = stream.state === "running" && !paused.length;
  const lead = isPast ? "Earlier: " : paused.length ? `Paused: ${paused.join(", ")}. ` : "";
  card.querySelector(".problem").classList.toggle("past", isPast);
  setText(card.querySelector(".problem"), stream.problem ? lead + stream.problem : "");
}

function showDevice(device, place) {
  const item = byId("devices").children[place] ?? byId("devices").appendChild(copyOf("device"));
  const share = `${Math.round(100 * device.busy)}%`;
  item.className = device.state;
  setText(item.querySelector(".name"), device.name + (device.simulated ? " (simulated)" : ""));
  setText(item.querySelector(".share"), device.state === "up" ? `${share} busy` : "taken out");
  item.querySelector(".bar span").style.width = share;
}

async function refresh() {
  try {
    const { streams, devices } = await (await ask("api/status")).json();
    const names = new Set(streams.map((stream) => stream.name));
    [...cameras.keys()].filter((name) => !names.has(name)).forEach(dropCamera);
    streams.forEach(showStream);
    devices.forEach(showDevice);
    const running = streams.filter((stream) => stream.state === "running").length;
    const fps = streams.reduce((sum, stream) => sum + stream.fps, 0);
    setText(byId("summary"), `${running} of ${streams.length} running, ${fps.toFixed(1)} frames/s`);
    byId("cameras").classList.toggle("few", streams.length <= 2);
    byId("empty").hidden = streams.length > 0;
    byId("offline").hidden = true;
  } catch {
    byId("offline").hidden = false;
  }
}

async function change(button, path, options) {
  button.disabled = true;
  try {
    const reply = await ask(path, options);
    byId("refusal").textContent = reply.ok ? "" : (await reply.json()).error;
    await refresh();
    return reply.ok;
  } catch {
    byId("refusal").textContent = "The service did not answer.";
    return false;
  } finally {
    button.disabled = false;
    if (byId("refusal").textContent) byId("refusal").scrollIntoView({ block: "nearest" });
  }
}

function isDue(camera) {
  if (!camera.visible || camera.isFetching || !camera.stream.counts.delivered) return false;
  const { state, fps } = camera.stream;
  const gapMs = state === "running" ? Math.max(PICTURE_MS, 500 / Math.max(fps, 1)) : STATUS_MS;
  return performance.now() - camera.askedMs >= gapMs;
}

async function fetchPicture(camera) {
  const image = camera.card.querySelector("img");
  const width = WIDTH_STEP * Math.ceil(Math.max(1, camera.card.clientWidth * devicePixelRatio) / WIDTH_STEP);
  const headers = camera.tag && width === camera.width ? { "If-None-Match": camera.tag } : {};
  const reply = await ask(`${camera.path}/snapshot.jpg?width=${width}`, { headers });
  const jpeg = await reply.blob();
  if (reply.status !== 200 || !camera.card.isConnected) return;
  const old = image.src;
  image.src = URL.createObjectURL(jpeg);
  Object.assign(camera, { tag: reply.headers.get("ETag"), width });
  await image.decode().finally(() => URL.revokeObjectURL(old));
  image.hidden = false;
}

async function keepFetchingPictures() {
  for (;;) {
    const due = document.hidden ? [] : [...cameras.values()].filter(isDue);
    const [camera] = due.sort((a, b) => a.askedMs - b.askedMs);
    if (camera) {
      Object.assign(camera, { isFetching: true, askedMs: performance.now() });
      await fetchPicture(camera).catch(() => sleep(STATUS_MS));
      camera.isFetching = false;
    } else {
      await sleep(PICTURE_MS / 2);
    }
  }
}

async function keepRefreshing() {
  for (;;) {
    if (!document.hidden) await refresh();
    await sleep(STATUS_MS);
  }
}

byId("add").onsubmit = async (event) => {
  event.preventDefault();
  const form = event.target, fields = new FormData(form);
  const body = JSON.stringify({ name: fields.get("name").trim(), url: fields.get("url") });
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body };
  if (await change(form.querySelector("button"), "api/streams", options)) form.reset();
};
keepRefreshing();
for (let worker = 0; worker < WORKERS; worker++) keepFetchingPictures();

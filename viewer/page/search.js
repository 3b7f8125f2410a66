// Finding boxes by their names, ops, values and devices. Every word of the query has to match.

const MATCHES_SHOWN = 50;

function searchEntries() {
  const entry = (box, title, aside, ...more) => ({
    box,
    title,
    aside,
    words: [title, aside, ...more].join("\n").toLowerCase(),
  });
  const nodes = groups.flatMap((group) =>
    group.nodes.map(({ name, op, outputs }) =>
      entry(group, name, `${op} · ${homeOf(group)}`, group.mark, ...outputs.map(([value]) => value)),
    ),
  );
  const others = plan.diagram.boxes
    .filter((box) => box.value)
    .map((box) => entry(box, box.value[0], box.steps ? box.title : box.kind, box.kind));
  return [...nodes, ...segments.map((box) => entry(box, box.name, `segment · ${box.title}`)), ...others];
}

function startSearch() {
  const [input, list] = [byId("search"), byId("matches")];
  let [entries, matches, current] = [null, [], 0];

  const choose = (match) => {
    input.blur();
    goTo(match.box);
  };
  const highlight = (index) => {
    list.children[current]?.classList.remove("current");
    current = (index + matches.length) % matches.length;
    list.children[current]?.classList.add("current");
    list.children[current]?.scrollIntoView({ block: "nearest" });
  };
  const update = () => {
    const query = input.value.trim().toLowerCase();
    const words = query.split(/\s+/);
    const found = query
      ? (entries ??= searchEntries()).filter((entry) => words.every((word) => entry.words.includes(word)))
      : [];
    const closeness = ({ title }) => (title.toLowerCase() === query) + title.toLowerCase().includes(query);
    matches = found.sort((a, b) => closeness(b) - closeness(a)).slice(0, MATCHES_SHOWN);
    const rows = matches.map((match) =>
      rowButton({ ...match, colour: deviceColour(homeOf(match.box)) }, () => choose(match)),
    );
    const rest = found.length - matches.length;
    refill(
      list,
      rows,
      !found.length && note("Nothing matches."),
      rest > 0 && note(`and ${count(rest, "more match", "more matches")}`),
    );
    list.hidden = !query;
    highlight(0);
  };

  input.addEventListener("input", update);
  input.addEventListener("focus", update);
  input.addEventListener("blur", () => (list.hidden = true));
  list.addEventListener("mousedown", (event) => event.preventDefault()); // or the blur would hide what is clicked
  input.addEventListener("keydown", (event) => {
    if (event.key === "Escape") input.blur();
    else if (event.key === "Enter" && matches.length) choose(matches[current]);
    else if (event.key === "ArrowDown") highlight(current + 1);
    else if (event.key === "ArrowUp") highlight(current - 1);
    else return;
    event.preventDefault();
  });
}

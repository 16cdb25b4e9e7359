// The review page: its state, decisions and keys. Names only ever reach the page as text.
import { Gallery, element } from "./gallery.js";
import { FindingsMap } from "./map.js";
import { Viewer } from "./viewer.js";

const $ = (id) => document.getElementById(id);

async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body && post);
  if (!response.ok) throw new Error(await response.json());
  return response;
}

function report(text, failed = false) {
  $("status").textContent = text;
  $("status").className = failed ? "failed" : "";
}

const data = await (await ask("findings").catch((error) => report(error.message, true))).json();
const byId = new Map(data.findings.map((finding) => [finding.id, finding]));
const state = { groups: [], selected: null, threshold: data.threshold };
const gallery = new Gallery($("gallery"), state, select);
const map = new FindingsMap($("map"), data, state, select);
const viewer = new Viewer($("viewer"), $("legend"), data, state);

function groupOf(finding) {
  return state.groups.find((group) => group.includes(finding)) ?? [];
}

function refresh() {
  const groups = new Map();
  const shown = data.findings.filter((finding) => finding.label || finding.score >= state.threshold - 1e-6);
  for (const finding of shown) {
    if (!groups.has(finding.group)) groups.set(finding.group, []);
    groups.get(finding.group).push(finding);
  }
  state.groups = [...groups.values()];
  const decided = shown.filter((finding) => finding.label).length;
  $("count").textContent = `${shown.length} findings in ${groups.size} groups, ${decided} decided`;
  $("rate-value").textContent = `${+(100 * 10 ** -state.threshold).toPrecision(2)}%`;
  const names = new Set(shown.map((finding) => finding.label).filter((label) => label && label !== "dismissed"));
  $("names").replaceChildren(...[...names].map((name) => element("option", { value: name })));
  select(shown.includes(state.selected) ? state.selected : shown[0]);
}

function select(finding) {
  const changed = finding !== state.selected;
  state.selected = finding;
  $("controls").disabled = !finding;
  $("title").textContent = finding ? `Finding ${finding.id}${finding.label ? `: ${finding.label}` : ""}` : "No findings";
  $("details").textContent = finding ? describe(finding) : "";
  $("scope").options[0].textContent = `Whole group (${groupOf(finding).length})`;
  gallery.draw(changed);
  map.draw(changed);
  if (!changed) return;
  viewer.show(null);
  if (!finding) return;
  ask(`scene/${finding.id}`)
    .then((response) => response.arrayBuffer())
    .then((scene) => finding === state.selected && viewer.show(scene))
    .catch((error) => report(error.message, true));
}

function describe(finding) {
  const unit = data.kind === "points" || data.crs ? "m²" : "pixels";
  const parts = [`score ${finding.score.toFixed(1)}`, `${(+finding.size.toPrecision(3)).toLocaleString()} ${unit}`];
  return [...parts, `most like ${finding.closest_class}`, finding.file].join(" · ");
}

let saving = Promise.resolve(); // decisions are sent in the order they were made
function change(path, body) {
  saving = saving.then(async () => {
    try {
      const changes = await (await ask(path, body)).json();
      for (const [id, column, value] of changes) if (byId.has(id)) byId.get(id)[column] = value ?? "";
      report(changes.length ? (path === "undo" ? "Undone" : "Saved") : "Nothing to change");
      refresh();
    } catch (error) {
      report(`Not saved: ${error.message}`, true);
    }
  });
}

// A decision on a whole group leaves alone those of its findings that were decided differently.
function label(name) {
  const { selected } = state;
  if (!selected) return;
  const alike = groupOf(selected).filter((finding) => !finding.label || finding.label === selected.label);
  change("label", { ids: ($("scope").value === "group" ? alike : [selected]).map(({ id }) => id), label: name });
}

function move(groups, findings) {
  const group = groupOf(state.selected);
  const all = state.groups.flat();
  const next = groups ? state.groups[state.groups.indexOf(group) + groups]?.[0] : all[all.indexOf(state.selected) + findings];
  if (next) select(next);
}

function setMode(mode) {
  for (const button of $("modes").children) button.classList.toggle("on", button.dataset.mode === mode);
  viewer.recolour(mode);
}

$("decision").onsubmit = (event) => {
  event.preventDefault();
  if ($("name").value.trim()) label($("name").value);
  $("name").value = "";
  $("name").blur();
};
$("known").append(
  element("option", { value: "", textContent: "Known class…" }),
  ...data.classes.map(({ name }) => element("option", { value: name, textContent: name })),
);
$("known").onchange = () => {
  label($("known").value);
  $("known").value = "";
  $("known").blur();
};
$("scope").onchange = () => $("scope").blur();
$("dismiss").onclick = () => label("dismissed");
$("clear").onclick = () => label("");
$("separate").onclick = () => state.selected && change("separate", { ids: [state.selected.id] });
$("undo").onclick = () => change("undo", {});
$("fit").onclick = () => map.fit();
for (const button of $("modes").children) button.onclick = () => setMode(button.dataset.mode);

// The slider's value is the logarithm of the rate, which is minus the threshold.
Object.assign($("rate"), { min: -Math.max(5, data.threshold + 1), max: -Math.min(0.7, data.threshold) });
$("rate").value = -data.threshold;
$("rate").oninput = () => {
  state.threshold = -$("rate").value;
  refresh();
  viewer.recolour();
};

const keys = {
  arrowleft: () => move(0, -1),
  arrowright: () => move(0, 1),
  arrowup: () => move(-1, 0),
  arrowdown: () => move(1, 0),
  n: () => $("name").focus(),
  g: () => ($("scope").selectedIndex ^= 1),
  d: $("dismiss").onclick,
  c: $("clear").onclick,
  x: $("separate").onclick,
  u: $("undo").onclick,
  1: () => setMode("appearance"),
  2: () => setMode("class"),
  3: () => setMode("score"),
};
document.onkeydown = (event) => {
  if (event.key === "Escape") event.target.blur();
  if (event.target.matches("#name, select") || (event.target === $("rate") && event.key.startsWith("Arrow"))) return;
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  const action = modified ? event.key === "z" && keys.u : keys[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
};

document.title = `${data.folder} · newfound review`;
setMode("appearance");
refresh();

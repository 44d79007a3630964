"use strict";
// Users' text only ever goes into the page as text nodes.
const token = new URLSearchParams(location.search).get("token");
const tab = crypto.randomUUID();
const NOT_PRESENT = "(not present)";
const $ = (id) => document.getElementById(id);
const plain = (text) => text.toLowerCase().replace(/[\s_-]+/g, " ").trim();

let state = null; // the server's last word
let step = 0; // which of the row's fields is being asked for
let answers = {};
let ticked = new Set(); // where a row has several labels
let options = [];
let active = -1;
let busy = false;
let latest = 0; // the number of the last request, since an earlier one may come back later

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function post(route, body = {}) {
  const headers = { "Content-Type": "application/json", "X-Token": token };
  return fetch(route, { method: "POST", headers, body: JSON.stringify({ tab, ...body }), keepalive: route === "leave" });
}

async function call(route, body) {
  const isPoll = route === "view";
  if (busy) return;
  const number = ++latest;
  busy = !isPoll;
  try {
    const response = await post(route, body);
    const reply = await response.json();
    if (number !== latest) return;
    if (response.ok) show(reply);
    if (!isPoll || !response.ok || $("error").dataset.isLost) complain(reply.error, !response.ok);
  } catch {
    complain("The review has stopped, and the labels so far are saved. Start it again, and open the new address.", true);
  } finally {
    if (!isPoll) busy = false;
  }
}

function complain(text, isLost) {
  $("error").textContent = text ?? "";
  $("error").hidden = !text;
  $("error").dataset.isLost = isLost ? "yes" : "";
}

function show(next) {
  const before = state;
  const has = (name) => JSON.stringify(before?.[name]) !== JSON.stringify(next[name]);
  const isNewRow = before?.item?.key !== next.item?.key;
  if (before && !isNewRow) next.item = before.item; // the numbers must not move under someone's fingers
  state = next;
  $("name").textContent = state.name;
  $("saved").textContent = `${state.done.toLocaleString("en")} saved in ${state.out}`;
  $("undo").disabled = !state.can_undo && !step;
  $("empty").textContent = state.is_learning ? "Finding the next rows…" : "There are no more rows to label.";
  if (!before || isNewRow) showRow();
  if (has("progress")) showProgress(state.progress);
  if (has("button")) showButton(state.button);
}

function showRow() {
  const item = state.item;
  const [[, id], ...columns] = item?.columns ?? [[]];
  $("why").textContent = item ? `${item.why} · ${id}` : "";
  const named = columns.flatMap(([name, text]) => [columns.length > 1 ? element("dt", name) : "", element("dd", text)]);
  $("row").replaceChildren(...named);
  for (const text of $("row").children) text.dir = "auto";
  $("row").scrollTop = 0;
  $("row").hidden = $("ask").hidden = $("skip").disabled = !item;
  $("empty").hidden = !!item;
  answers = {};
  ask(0);
}

function ask(number) {
  step = number;
  const asked = state.item?.asks[step];
  const similar = asked?.similar.map((row) => element("li", element("b", row.label), row.text)) ?? [];
  const none = asked?.is_blind ? "They are hidden for a random row, so as not to sway its label." : "None yet.";
  $("similar").replaceChildren(...(similar.length ? similar : [element("li", none)]));
  if (!asked) return;
  const { labels, separator } = state.tasks[asked.output];
  const count = state.item.asks.length > 1 ? ` (${step + 1} of ${state.item.asks.length})` : "";
  const what = separator ? "Which labels apply?" : labels.length ? "Which label?" : "What is the answer?";
  $("question").textContent = (asked.output ? `${asked.output}${count}: ` : "") + what;
  $("search").placeholder = labels.length ? "Type to search, or to add a label" : "Type it";
  $("search").value = "";
  $("finish").hidden = !separator;
  $("undo").disabled = !state.can_undo && !step;
  ticked = new Set(separator ? asked.offered : []);
  list();
  $("search").focus({ preventScroll: true });
}

// The likeliest labels, then all the others; or those that match the search.
function list() {
  const asked = state.item.asks[step];
  const { labels, separator } = state.tasks[asked.output];
  const meanings = new Map(labels);
  const all = asked.choices.length ? asked.choices : [...meanings.keys()].sort((a, b) => a.localeCompare(b));
  const offered = asked.offered.filter((name) => !all.length || all.includes(name));
  const absent = asked.output && !all.length ? [NOT_PRESENT] : [];
  const typed = $("search").value.trim();
  const words = plain(typed).split(" ");
  const rank = (name) => {
    if (plain(name) === plain(typed)) return 0;
    if (words.every((word) => plain(name).includes(word))) return 1;
    return words.every((word) => plain(`${name} ${meanings.get(name) ?? ""}`).includes(word)) ? 2 : 3;
  };
  const names = [...new Set([...offered, ...all, ...absent])].filter((name) => rank(name) < 3);
  options = names.sort((a, b) => rank(a) - rank(b)).map((name) => ({ name, meaning: meanings.get(name) }));
  if (typed && !asked.choices.length && !names.some((name) => rank(name) === 0)) {
    const own = { name: typed, meaning: all.length ? "Add this as a new label" : "", isNew: all.length > 0 };
    options = all.length ? [...options, own] : [own, ...options];
  }
  const rows = options.map(({ name, meaning }, at) => {
    const row = element("li", at < 9 && !typed ? element("kbd", at + 1) : "", element("b", name));
    if (meaning) row.append(element("small", meaning));
    row.id = `option-${at}`;
    row.role = "option";
    row.classList.toggle("first-of-rest", !typed && at > 0 && at === offered.length);
    row.classList.toggle("ticked", ticked.has(name));
    row.addEventListener("click", () => choose(at));
    return row;
  });
  $("options").replaceChildren(...rows);
  $("options").scrollTop = 0;
  // Enter takes nothing by default where that would sway a label, or make one of a slip.
  const hasDefault = typed ? options.length && !options[0].isNew : offered.length && !asked.is_blind && !separator;
  highlight(hasDefault ? 0 : -1);
}

function highlight(at) {
  active = at;
  for (const [number, row] of [...$("options").children].entries()) row.ariaSelected = number === at;
  $("search").setAttribute("aria-activedescendant", at < 0 ? "" : `option-${at}`);
  if (at > 0) $("options").children[at].scrollIntoView({ block: "nearest" });
  else $("options").scrollTop = 0;
}

function choose(at) {
  if (!options[at] || busy) return;
  const { name } = options[at];
  if (!state.tasks[state.item.asks[step].output].separator) return answer(name);
  if (!ticked.delete(name)) ticked.add(name);
  const asked = state.item.asks[step];
  if ($("search").value && !asked.offered.includes(name)) asked.offered.push(name);
  if (options[at].isNew) state.tasks[asked.output].labels.push([name, ""]);
  $("search").value = "";
  list();
  $("search").focus({ preventScroll: true });
}

function finish() {
  const { separator } = state.tasks[state.item.asks[step].output];
  if (separator) answer([...ticked].join(separator) || NOT_PRESENT);
}

function answer(text) {
  answers[state.item.asks[step].output] = text;
  if (step + 1 < state.item.asks.length) ask(step + 1);
  else call("label", { key: state.item.key, answers });
}

const skip = () => state?.item && call("label", { key: state.item.key, answers: null });
const undo = () => (step ? ask(step - 1) : state?.can_undo && call("undo"));

function showProgress({ headline, figures, notes }) {
  const cards = figures.map(([value, what, range]) => element("div", element("b", value), what, element("small", range)));
  $("figures").replaceChildren(...cards);
  $("headline").textContent = headline;
  $("notes").replaceChildren(...notes.map((note) => element("li", note)));
}

function showButton(button) {
  $("writing").hidden = !button;
  if (!button) return;
  $("write").textContent = button.is_running ? "Working… you can go on labelling" : button.action;
  $("write").disabled = button.is_running;
  $("said").replaceChildren(...(button.is_running ? [] : button.said).map((line) => element("p", line)));
  $("command").textContent = button.command;
}

function onKey(event) {
  const { key, target } = event;
  const isBlank = !$("search").value;
  const isOnAButton = target.matches("button, summary") && (key === "Enter" || key === " ");
  if (!state || event.isComposing || event.altKey || isOnAButton) return;
  // Where the answer is typed, a digit is part of it.
  const hasList = state.item && options.length && (state.item.asks[step].choices.length || state.tasks[state.item.asks[step].output].labels.length);
  let act;
  if (event.ctrlKey || event.metaKey) act = key === "z" && isBlank && undo;
  else if (key === "ArrowLeft" && isBlank) act = undo;
  else if (!state.item) return;
  else if (key === "ArrowRight" && isBlank) act = skip;
  else if (key === "Enter") act = () => (active < 0 ? isBlank && finish() : choose(active));
  else if (/^[1-9]$/.test(key) && isBlank && hasList) act = () => choose(key - 1);
  if (act) {
    event.preventDefault();
    if (!event.repeat) act(); // a key that is held down must not label rows unseen
  } else if (key === "ArrowDown" || key === "ArrowUp") {
    event.preventDefault();
    highlight(Math.min(Math.max(active + (key === "ArrowDown" ? 1 : -1), 0), options.length - 1));
  } else if (key === "PageDown" || key === "PageUp") {
    event.preventDefault();
    $("row").scrollBy(0, (key === "PageDown" ? 0.85 : -0.85) * $("row").clientHeight);
  } else if (key === "Escape") {
    $("search").value = "";
    list();
  } else if (key.length === 1 && !event.ctrlKey && !event.metaKey) $("search").focus({ preventScroll: true });
}

document.addEventListener("keydown", onKey);
$("search").addEventListener("input", list);
$("skip").addEventListener("click", skip);
$("undo").addEventListener("click", undo);
$("finish").addEventListener("click", finish);
$("write").addEventListener("click", () => call("write").then(() => $("search").focus({ preventScroll: true })));
addEventListener("pagehide", () => post("leave"));
setInterval(() => call("view"), 1000);
call("view");

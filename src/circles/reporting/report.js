// The query browser. Data reaches the page as text nodes only, never as markup.
const { views, sets, cells, scores, answers, texts, pools, images, large } = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const PAGE = 10;
const FILTERS = ["show", "right", "wrong", "search"];
let matches = [];
let next = 0; // the first match that is not on the page yet
let first = null; // the query that was chosen to head the page
let mistake = null; // a class, or a confusion, that was clicked

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const button = (text, action) => element("button", { type: "button", className: "link", onclick: () => { action(); remember(); } }, text);
const image = (content, alt) => element("img", { src: `data:image/webp;base64,${content}`, alt });
const optionsText = (options) => (options ? `Options: ${options.join(" | ")}` : "");
const rows = () => views[byId("view").selectedIndex].rows;
const chosen = () => rows()[byId("row").selectedIndex];
const reference = () => rows()[chosen().reference];

for (const set of Object.values(sets)) {
  set.queries = set.queries.map(([id, question, expected, image, options], index) => ({ id, index, question: texts[question], expected: texts[expected], image, options }));
  set.places = new Map(set.queries.map((query) => [query.id, query.index]));
}
for (const cell of Object.values(cells)) {
  cell.fallbacks = new Set(cell.fallbacks);
  cell.details = new Map(Object.entries(cell.details));
}

// Returns an answer for each seed or repeat, and none if the row lacks the query.
function answersOf(row, query) {
  const index = sets[row.set].places.get(query.id);
  return index === undefined ? [] : row.cells.map((key) => {
    const [text, right, label, taken] = answers[cells[key].answers[index]];
    return { text: texts[text], right, label, taken, cell: cells[key], details: cells[key].details.get(query.id) };
  });
}

// The chosen row and its reference come first, and then the other rows of the same model.
function shownRows() {
  const related = rows().filter((row) => !row.model || row.model === (chosen().model ?? reference()?.model));
  return [...new Set([chosen(), reference() ?? chosen(), ...related])];
}

function enlarge(key, texts) {
  const close = element("button", { type: "button" }, "Close");
  byId("enlarged").replaceChildren(image(large[key] ?? images[key], texts[0]), ...texts.filter(Boolean).map((text) => element("p", {}, text)), close);
  byId("enlarged").showModal();
}

// `texts` describe the picture once it is enlarged. The first of them is its name.
function picture(key, texts) {
  const properties = { type: "button", className: "picture", ariaLabel: `Enlarge ${texts[0]}`, onclick: () => enlarge(key, texts) };
  return element("button", properties, image(images[key], texts[0]));
}

// An example's question is shown where it differs from the query's, or has options of its own.
function exampleView(example, pool, query) {
  const item = pool[example.id];
  const [label, options] = [example.shown ?? item.answer, optionsText(item.options)];
  const asked = item.question !== query.question || options ? [item.question, options].filter(Boolean) : [];
  return element("figure", { className: `${example.source} ${asked.length ? "asked" : ""}` },
    picture(item.image, [example.id, item.question, options, `Answer: ${label}`]),
    element("figcaption", {}, ...asked.map((text) => element("div", {}, text)), element("b", {}, label), element("small", {}, example.source)));
}

function changeText(written) {
  if (!written.new_value) return "";
  return `Changed ${written.old_value ? `from ${written.old_value} ` : ""}to ${written.new_value}. `;
}

function answerView(name, answer, pool, query, open) {
  const verdict = answer.right === undefined ? "" : answer.right ? "right" : "wrong";
  const summary = element("summary", {}, element("b", {}, name), `: ${answer.text || "(empty)"} `, element("span", { className: verdict }, verdict && `(${verdict})`));
  if (!answer.details) return element("details", {}, summary, element("p", { className: "notes" }, `This page does not hold its examples. They are in ${answer.cell.file}.`));
  const { captions, examples, attributes } = answer.details;
  const foundBy = (number) => element("div", { className: "examples" },
    ...examples.filter((example) => example.attribute === number).map((example) => exampleView(example, pool, query)));
  const byCaption = captions.flatMap((written, number) => [
    element("p", {}, `Attribute: ${written.attribute ?? "none"}. `, changeText(written), written.caption ? `Caption: ${written.caption}` : `Fallback: ${written.reason}.`),
    foundBy(number)]);
  const asText = attributes ? element("p", {}, `Attributes as text: ${attributes.join("; ")}`) : "";
  return element("details", { open }, summary, asText, foundBy(undefined), ...byCaption);
}

function queryView(query) {
  const pool = pools[sets[chosen().set].dataset];
  // With several seeds, the first seed on which the two rows differ is shown expanded.
  const [ours, theirs] = [chosen(), reference() ?? chosen()].map((row) => answersOf(row, query));
  const firstDifference = Math.max(0, ours.findIndex((answer, run) => answer.right !== (theirs[run] ?? theirs[0])?.right));
  const answerViews = shownRows().flatMap((row) => answersOf(row, query).map((answer, run, all) => {
    const open = [chosen(), reference()].includes(row) && (run === firstDifference || all.length === 1);
    return answerView(all.length > 1 ? `${row.name}, ${row.run} ${run + 1} of ${all.length}` : row.name, answer, pool, query, open);
  }));
  return element("article", { tabIndex: -1 },
    element("div", { className: "query" }, query.image ? picture(query.image, [`Query ${query.id}`, query.question]) : "", element("h3", {}, query.id),
      element("p", {}, query.question), element("p", {}, optionsText(query.options)), element("p", {}, `Expected: ${query.expected || "no label"}`),
      element("a", { href: address(query) }, "Link to this query")),
    element("div", { className: "answers" }, ...answerViews));
}

function showMore(focus) {
  const more = matches.slice(next, (next += PAGE)).map(queryView);
  byId("cases").append(...more);
  byId("more").hidden = next >= matches.length;
  if (focus) more[0].focus();
}

function showFrom(index, focus) {
  next = index;
  first = focus ? matches[index] : null;
  byId("cases").replaceChildren();
  showMore(focus);
}

function filter() {
  const [row, show, searchText, related] = [chosen(), byId("show").value, byId("search").value.toLowerCase(), shownRows()];
  const { queries } = sets[row.set];
  const outcome = new Set(["wins", "losses"].includes(show) ? row[show] : []);
  const has = (id, query, right) => !byId(id).value || answersOf(rows()[byId(id).value], query).some((answer) => answer.right === right);
  const containsText = (query) => [query.id, query.question, query.expected, ...(query.options ?? []), ...related.flatMap((other) => answersOf(other, query)).flatMap((answer) =>
    [answer.text, ...(answer.details?.attributes ?? []), ...(answer.details?.captions ?? []).flatMap((written) => [written.attribute, written.caption])])]
    .some((text) => text?.toLowerCase().includes(searchText));
  matches = queries.filter((query) => {
    const rowAnswers = answersOf(row, query);
    const shown = { "": true, wrong: rowAnswers.some((answer) => answer.right === false), fallbacks: rowAnswers.some((answer) => answer.cell.fallbacks.has(query.id)) };
    return (shown[show] ?? outcome.has(query.index)) && has("right", query, true) && has("wrong", query, false) && (!searchText || containsText(query))
      && (!mistake || rowAnswers.some((answer) => answer.label === mistake.label && answer.taken === (mistake.taken ?? answer.taken)));
  });
  const narrowed = mistake ? `: ${texts[mistake.label]}${mistake.taken === undefined ? "" : `, taken for ${texts[mistake.taken] || "(empty)"}`}` : "";
  byId("count").textContent = `${matches.length} of ${queries.length} queries${narrowed}`;
  byId("index").replaceChildren(...matches.map((query, index) => button(query.id, () => showFrom(index, true))));
  showFrom(0);
}

function showOnly(show, clicked = null) {
  for (const id of FILTERS) byId(id).value = id === "show" ? show : "";
  mistake = clicked;
  filter();
}

function filterLink(text, clicked) {
  return button(text, () => {
    showOnly("", clicked);
    byId("count").focus();
  });
}

// The first `nameColumns` columns name the row, and the others hold numbers.
function fillTable(id, nameColumns, header, lines) {
  const line = (tag, values) => element("tr", {}, ...values.map((value, index) => element(tag, { className: index < nameColumns ? "" : "number" }, value ?? "")));
  byId(id).hidden = !lines.length;
  byId(id).querySelector("table").replaceChildren(element("thead", {}, line("th", header)), element("tbody", {}, ...lines.map((values) => line("td", values))));
}

function analyse() {
  const [row, other] = [chosen(), reference()];
  const [ours, theirs] = [scores[row.scores], scores[other?.scores] ?? { classes: [], groups: [] }];
  const beside = (value) => (other ? [value] : []);
  const theirClasses = new Map(theirs.classes.map((line) => [line[0], line[4]]));
  fillTable("classes", 1, ["Class", "Queries", "Precision", "Recall", "F1", ...beside(`F1 of ${other?.name}`)],
    ours.classes.toSorted((a, b) => a[4] - b[4]).map(([label, n, ...values]) =>
      [filterLink(texts[label], { label }), n, ...[...values, ...beside(theirClasses.get(label))].map((value) => value?.toFixed(1))]));

  const groupOf = (line) => JSON.stringify(line.slice(0, 3));
  const theirGroups = new Map(theirs.groups.map((line) => [groupOf(line), line[4]]));
  fillTable("groups", 3, ["Column", "Group", "Metric", "Queries", "Score", "95% interval", ...beside(other?.name)],
    ours.groups.map((line) => [...line.slice(0, 4), line[4].toFixed(1), `${line[5].toFixed(1)} to ${line[6].toFixed(1)}`, ...beside(theirGroups.get(groupOf(line))?.toFixed(1))]));

  const confusions = new Map();
  for (const { right, label, taken } of sets[row.set].queries.flatMap((query) => answersOf(row, query))) {
    const key = `${label} ${taken}`;
    if (right === false) confusions.set(key, { label, taken, count: (confusions.get(key)?.count ?? 0) + 1 });
  }
  fillTable("confusions", 2, ["Label", "Taken for", row.cells.length > 1 ? `Answers, over ${row.cells.length} ${row.run}s` : "Queries"],
    [...confusions.values()].sort((a, b) => b.count - a.count).map((pair) => [texts[pair.label], filterLink(texts[pair.taken] || "(empty)", pair), pair.count]));
}

function chooseRow(show = "") {
  const [row, other] = [chosen(), reference()];
  const outcomes = other ? [["wins", `wins against ${other.name} (${row.wins.length})`], ["losses", `losses against ${other.name} (${row.losses.length})`]] : [];
  const options = [["", "all queries"], ...outcomes, ["wrong", "wrong answers"], ["fallbacks", "fallbacks"]];
  byId("show").replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  analyse();
  showOnly(options.some(([value]) => value === show) ? show : "");
}

function chooseView(row, show) {
  const options = () => rows().map(({ name }, index) => new Option(name, index));
  byId("row").replaceChildren(...options());
  for (const id of ["right", "wrong"]) byId(id).replaceChildren(new Option("any method", ""), ...options());
  byId("row").selectedIndex = row ?? Math.max(0, rows().findLastIndex((other) => "reference" in other));
  chooseRow(show);
}

// The address holds the menus, the filters and the first query on the page, so a view can be sent or returned to.
function address(query) {
  const state = { view: byId("view").selectedIndex, row: byId("row").selectedIndex, ...mistake, query: query?.id };
  for (const id of FILTERS) state[id] = byId(id).value;
  return `#queries&${new URLSearchParams(Object.entries(state).filter(([, value]) => value !== "" && value !== undefined))}`;
}

function remember() {
  history.replaceState(null, "", address(first));
}

function followAddress() {
  const state = new URLSearchParams(location.hash.slice(1));
  if (!state.has("view")) return;
  const number = (key) => (state.has(key) ? Number(state.get(key)) : undefined);
  const view = views[number("view")];
  if (!view?.rows[number("row")]) {
    byId("count").textContent = "This address is of another report. Choose the results above.";
  } else {
    byId("view").selectedIndex = number("view");
    chooseView(number("row"), state.get("show"));
    for (const id of ["right", "wrong", "search"]) byId(id).value = state.get(id) ?? "";
    mistake = state.has("label") ? { label: number("label"), taken: number("taken") } : null;
    filter();
  }
  const index = matches.findIndex((query) => query.id === state.get("query"));
  if (index < 0) byId("queries").scrollIntoView();
  else showFrom(index, true);
}

byId("view").append(...views.map((view) => new Option(view.name)));
byId("view").onchange = () => chooseView();
byId("row").onchange = () => chooseRow(byId("show").value);
byId("enlarged").onclick = () => byId("enlarged").close();
byId("more").onclick = () => showMore(true);
byId("filters").oninput = () => {
  filter();
  remember();
};
byId("filters").onsubmit = (event) => event.preventDefault();
byId("filters").onreset = (event) => {
  event.preventDefault();
  showOnly("");
  remember();
};
byId("queries").hidden = !views.length;
if (views.length) {
  chooseView();
  byId("queries").onchange = remember; // after the handlers of the two menus
  window.onhashchange = window.onpageshow = followAddress;
  document.addEventListener("click", (event) => {
    if (!event.target.hash?.startsWith("#queries&") || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    history.pushState(null, "", event.target.hash);
    followAddress();
  });
}

// What the keys and buttons do. One step runs at a time, so no input reaches an image that has not been drawn.
const LEAST_PAUSE = { key: 150, pointer: 250 }; // in ms: a key that bounces, or a double tap, is one answer
let lastInput = "key";

async function step(work) {
  if (tab.isBusy) return;
  document.body.ariaBusy = tab.isBusy = true;
  try {
    await work().catch(async (error) => {
      if (error.isConflict) await load();
      throw error;
    });
  } catch (error) {
    say(error.message, true);
    drawControls();
  } finally {
    document.body.ariaBusy = tab.isBusy = false;
  }
}

// Fetches the tab's view, and draws it once its images are ready and `pause` is over.
async function load(request = tab.request, pause = null) {
  const id = request.id ?? (request.view === about.views[0].name ? tab.leftOut[0] : undefined);
  const { screen, status } = await post("show", { ...request, id, skip: [...tab.skipped], only_checks: tab.onlyChecks });
  Object.assign(tab, { request: { ...request, id: undefined }, screen, status, keyStart: "" });
  const stage = VIEWS[screen.layout](screen);
  const images = stage.flatMap((part) => [...part.querySelectorAll(screen.layout === "one" ? "#image" : "img")]);
  const loaded = await Promise.allSettled([pause, ...images.map((shown) => shown.decode())]);
  if (loaded.some((outcome) => outcome.status === "rejected")) say("An image can't be shown. Its file has changed or is gone.", true);
  const isTicked = (card) => screen.layout === "sure" || (screen.layout === "copies" && card.decision?.label !== null);
  tab.picked = new Set(screen.cards.filter(isTicked).map((card) => card.id));
  byId("typed").value = about.has_classes || screen.layout !== "one" ? "" : (screen.cards[0].decision ?? screen.cards[0]).label ?? "";
  document.activeElement.blur();
  draw(stage);
  loadProgress();
}

// The progress is computed while the person looks. A fast person's requests for it must not pile up.
let progressRequests = 0;
async function loadProgress() {
  if (progressRequests++) return;
  await post("progress", {}).then(drawProgress, (error) => say(error.message, true));
  const isOutdated = progressRequests > 1;
  progressRequests = 0;
  if (isOutdated) loadProgress();
}

const show = (request) => step(async () => { say(""); await load(request); });
const openView = (view) => show({ view });
const correct = (id) => show({ ...tab.request, id });
const pickedCards = () => tab.screen.cards.filter((card) => tab.picked.has(card.id));

// The images that a label would be given to.
const targets = () => ({ one: tab.screen.cards, unlike: pickedCards() })[tab.screen.layout] ?? [];
const filtersByClass = () => ["sure", "answers"].includes(tab.request.view) && tab.screen.layout !== "one";
const canChoose = () => targets().length > 0 || filtersByClass();

function decide(cards, labelOf, summary, leftOut = []) {
  return step(async () => {
    const pause = new Promise((resolve) => setTimeout(resolve, LEAST_PAUSE[lastInput]));
    const decisions = cards.map((card) => ({ id: card.id, label: labelOf(card), seen: card.decision?.entry ?? 0 }));
    tab.leftOut = tab.leftOut.filter((id) => !cards.some((card) => card.id === id));
    const { entry, warning } = await post("decide", { decisions });
    if (entry) tab.entries.push(entry);
    tab.leftOut.push(...leftOut);
    for (const card of cards) tab.skipped.delete(card.id);
    for (const id of leftOut) tab.skipped.add(id);
    say(warning ?? `Saved: ${summary}`, Boolean(warning));
    await load(tab.request, pause);
  });
}

function give(label) {
  const cards = targets();
  if (!cards.length || tab.isBusy) return;
  for (const known of byId("classes").children) known.classList.toggle("chosen", known.title === label);
  decide(cards, () => label, `${label ?? about.rejected}, for ${cards.length === 1 ? cards[0].name : counted(cards.length, "image")}.`);
}

function choose(label) {
  if (!filtersByClass()) return give(label);
  show({ view: tab.request.view, label: tab.request.view === "answers" && label === tab.screen.label ? undefined : label });
}

// What Enter does. Its button always says so, and typed text comes before the guess.
function mainAction() {
  const { layout, cards, label } = tab.screen;
  const [typed, picked] = [typedText(), pickedCards()];
  const known = tab.status.classes.find((candidate) => plain(candidate.label) === plain(typed))?.label;
  if (typed && filtersByClass()) return { text: `Show “${known ?? typed}”`, run: known && (() => choose(known)) };
  if (typed && targets().length) {
    const text = !about.has_classes ? "Accept this answer" : known ? `Label as “${known}”` : `New class “${typed}”`;
    return { text, run: () => give(known ?? typed) };
  }
  if (layout === "one") {
    const [card] = cards;
    const offered = about.has_classes && (card.decision ?? card).label;
    const chance = card.decision || card.confidence === null ? "" : ` (${percent(card.confidence)})`;
    return offered ? { text: `${about.accept} “${offered}”${chance}`, run: () => give(offered) } : { text: "Give an answer" };
  }
  if (layout === "sure") {
    const leftOut = cards.filter((card) => !tab.picked.has(card.id)).map((card) => card.id);
    const summary = `${label}, for ${counted(picked.length, "image")}.${leftOut.length ? ` The unticked ones come first under ${about.views[0].title}.` : ""}`;
    return { text: `Accept ${picked.length} as “${label}”`, run: picked.length && (() => decide(picked, () => label, summary, leftOut)) };
  }
  if (layout === "copies") {
    const dropped = cards.length - picked.length;
    const text = dropped ? `Keep ${picked.length}, drop ${dropped}` : cards.length === 2 ? "Keep both" : `Keep all ${cards.length}`;
    return { text, run: () => decide(cards, (card) => (tab.picked.has(card.id) ? card.label : null), `${text.toLowerCase()}.`) };
  }
  if (layout === "unlike") return picked.length ? { text: `Choose a class for ${counted(picked.length, "image")}` } : { text: "Tick all", run: () => cards.forEach((card) => toggle(card.id)) };
  if (layout === "blank" && tab.skipped.size) return { text: "Show the skipped images again", run: showSkipped };
  if (layout === "blank" && about.output && tab.request.view === about.views[0].name) return { text: `Write ${about.output}`, run: buttons.write };
  return { text: layout === "answers" ? "Choose an answer to correct" : "Nothing to accept" };
}

function toggle(id) {
  if (!tab.picked.delete(id)) tab.picked.add(id);
  drawControls();
}

function skip() {
  if (tab.isBusy || byId("skip").disabled) return;
  const { layout, cards } = tab.screen;
  if (layout === "answers") return show({ ...tab.request, start: (tab.request.start ?? 0) + cards.length });
  for (const card of cards) if (!card.decision) tab.skipped.add(card.id);
  tab.leftOut = tab.leftOut.filter((id) => id !== cards[0].id);
  show(tab.request);
}

function showSkipped() {
  if (tab.isBusy) return;
  tab.leftOut = [...tab.skipped];
  openView(about.views[0].name);
}

function undo() {
  if (!tab.entries.length) return say("This tab has nothing to undo. Earlier answers can be corrected under Answers.");
  step(async () => {
    const { ids, warning } = await post("undo", { entry: tab.entries.at(-1) }).catch((error) => {
      if (error.isConflict) tab.entries.pop();
      throw error;
    });
    tab.entries.pop();
    say(warning ?? `Undone, for ${counted(ids.length, "image")}.`, Boolean(warning));
    await load({ ...tab.request, id: ids.length === 1 ? ids[0] : undefined });
  });
}

const accept = () => { const { run } = mainAction(); if (run) run(); };
const buttons = {
  accept, skip, undo,
  reject: () => give(null),
  skipped: showSkipped,
  checks: () => { if (!tab.isBusy) { tab.onlyChecks = !tab.onlyChecks; openView(about.views[0].name); } },
  write: () => step(async () => { say("Writing…"); say((await post("write", {})).text); }),
};
for (const [id, action] of Object.entries(buttons)) byId(id).onclick = action;
byId("typed").oninput = drawControls;

document.addEventListener("click", (event) => {
  const pressed = event.target.closest("button");
  if (!pressed || !event.detail || byId("zoom").open) return;
  lastInput = "pointer";
  pressed.blur(); // or Enter would press it again
  if (event.detail === 2 && !pressed.matches(".pick")) event.stopPropagation(); // the second half of a double click
}, true);

// Moves the focus among the tiles of a grid.
function move(columns, rows) {
  const picks = [...document.querySelectorAll(".pick")];
  const [at, width] = [picks.indexOf(document.activeElement), picks.filter((pick) => pick.parentNode.offsetTop === picks[0].parentNode.offsetTop).length];
  picks[at < 0 ? 0 : at + columns + rows * width]?.focus();
}

function pressClassKey(key) {
  const pressed = tab.keyStart + key;
  const match = tab.status.classes.find((known) => known.key === pressed);
  tab.keyStart = !match && tab.status.classes.some((known) => known.key.startsWith(pressed)) ? pressed : "";
  if (match) choose(match.label);
  else drawClasses();
}

function nextView() {
  const at = about.views.findIndex(({ name }) => name === tab.request.view);
  openView(about.views[(at + 1) % about.views.length].name);
}

function actionFor(event, key) {
  const isGrid = Boolean(document.querySelector(".tiles"));
  if (event.altKey) return null;
  if (byId("zoom").open) return event.ctrlKey || event.metaKey ? null : zoomKeys[key];
  if (event.target === byId("typed")) {
    if (event.isComposing) return null;
    if (key === "escape") return () => { if (about.has_classes) event.target.value = ""; event.target.blur(); drawControls(); };
    if (key === "arrowdown" && about.has_classes) return () => byId("classes").firstChild?.focus();
    return key === "enter" && (about.has_classes || !event.shiftKey) ? accept : null;
  }
  if (event.ctrlKey || event.metaKey) return key === "z" ? undo : null;
  const isOnButton = event.target.matches(tab.screen.layout === "answers" ? "button" : "button:not(.pick)");
  return {
    enter: isOnButton ? null : accept,
    escape: () => { tab.keyStart = ""; drawClasses(); },
    x: buttons.reject,
    u: undo,
    n: () => byId("typed").focus(),
    v: nextView,
    z: () => { const picture = event.target.dataset.picture ?? tab.screen.cards[0]?.picture; if (picture) openZoom(picture); },
    s: skip,
    arrowright: isGrid ? () => move(1, 0) : skip,
    ...(isGrid && { arrowleft: () => move(-1, 0), arrowup: () => move(0, -1), arrowdown: () => move(0, 1) }),
  }[key] ?? (/^[a-z0-9]$/.test(key) ? () => pressClassKey(key) : null);
}

document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  const action = actionFor(event, key);
  if (!action) return;
  event.preventDefault();
  lastInput = "key";
  if (!tab.isBusy && (!event.repeat || key.startsWith("arrow"))) action(); // a key held down must not label a run of images
};

show(tab.request);

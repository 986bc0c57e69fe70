// Draws what the server sent. `actions.js` says what the controls do.
const keyOf = (label) => tab.status.classes.find((known) => known.label === label)?.key;
const decisionText = (card) => card.decision.label ?? about.rejected;

function image(picture, size, properties = {}) {
  return element("img", { src: addressOf(picture, size), alt: "", draggable: false, ...properties });
}

function exampleView({ caption, label, name, picture }) {
  return element("figure", {},
    element("small", { className: "text" }, caption),
    picture ? image(picture, "small", { title: name, onclick: () => openZoom(picture) }) : element("p", { className: "blank" }, "No example to show"),
    button({ title: label, onclick: () => choose(label) }, keyOf(label) && element("kbd", {}, keyOf(label)), element("b", {}, label)));
}

function oneView({ cards: [card] }) {
  const reason = card.decision ? `Your answer: ${decisionText(card)}` : card.reason;
  return [element("div", { className: "pair" },
    element("figure", {},
      image(card.picture, "large", { id: "image", alt: "The image to label", onclick: () => openZoom(card.picture) }),
      element("figcaption", {},
        element("div", {},
          element("b", { id: "name", className: "name", title: card.name }, card.name),
          element("span", { id: "reason", className: card.is_check ? "text check" : "text", title: reason }, reason)),
        button({ id: "enlarge", onclick: () => openZoom(card.picture) }, "Zoom", element("kbd", {}, "Z")))),
    element("div", { className: "beside" }, ...card.beside.map(exampleView)))];
}

function tileView(card, size, onclick, ...lines) {
  const pick = button({ className: "pick", title: card.name, ariaLabel: [card.name, ...lines].join(", "), onclick },
    image(card.picture, size), ...lines.map((line) => element("span", { className: "text" }, line)));
  Object.assign(pick.dataset, { id: card.id, picture: card.picture });
  const magnify = button({ className: "magnify", ariaLabel: "Zoom", tabIndex: -1, onclick: () => openZoom(card.picture) }, "+");
  return element("div", { className: "tile" }, pick, magnify);
}

const gridView = (text, className, tiles) => [element("p", {}, text), element("div", { className: `tiles ${className}` }, ...tiles)];
const tickable = (card, size = "small", ...lines) => tileView(card, size, () => toggle(card.id), ...lines);

const VIEWS = {
  one: oneView,
  blank: ({ text }) => [element("p", { className: "blank" }, text)],
  sure: ({ text, cards }) => gridView(text, "opt-out", cards.map((card) => tickable(card))),
  unlike: ({ text, cards }) => gridView(text, "", cards.map((card) => tickable(card))),
  copies: ({ text, cards }) => gridView(text, "opt-out large", cards.map((card) => tickable(card, "large", card.name, card.reason))),
  answers: ({ text, cards }) => gridView(text, "", cards.map((card) => tileView(card, "small", () => correct(card.id), decisionText(card)))),
};

function drawClasses() {
  const { layout, cards, label: shown } = tab.screen;
  const current = layout === "one" ? (cards[0].decision ?? cards[0]).label : shown;
  const wanted = ({ label, key }) => plain(label).includes(plain(typedText())) && key.startsWith(tab.keyStart);
  byId("classes").replaceChildren(...tab.status.classes.filter(wanted).map(({ label, key, count }) =>
    button({ title: label, ariaPressed: label === current, disabled: !canChoose(), onclick: () => choose(label) },
      element("kbd", {}, key), element("span", {}, label), count > 0 && element("small", {}, `×${count.toLocaleString("en")}`))));
}

function drawControls() {
  const { layout } = tab.screen;
  const main = mainAction();
  byId("accept-text").textContent = main.text;
  byId("accept").disabled = !main.run;
  byId("reject").disabled = !targets().length;
  byId("skip").disabled = !tab.screen.cards.length || (layout === "answers" && !tab.screen.has_more);
  byId("skip-text").textContent = layout === "answers" ? "Older" : "Skip";
  byId("undo").disabled = !tab.entries.length;
  byId("typed").disabled = layout === "copies" || !(about.has_classes || layout === "one");
  if (layout !== "answers") for (const pick of document.querySelectorAll(".pick")) pick.ariaPressed = tab.picked.has(pick.dataset.id);
  drawClasses();
}

function drawProgress({ accuracy, advice, can_check }) {
  byId("advice").textContent = advice;
  byId("accuracy").hidden = !accuracy;
  if (accuracy) {
    byId("measured").textContent = accuracy.text;
    Object.assign(byId("interval").style, { left: percent(accuracy.low), right: percent(1 - accuracy.high) });
    byId("estimate").style.left = percent(accuracy.estimate);
  }
  byId("checks").hidden = !can_check;
}

function draw(stage) {
  byId("stage").replaceChildren(...stage);
  byId("views").replaceChildren(
    ...about.views.map(({ name, title }) => button({ ariaPressed: name === tab.request.view, onclick: () => openView(name) }, title)),
    element("kbd", { title: "The next view" }, "V"));
  byId("count").textContent = tab.status.count;
  byId("saved").textContent = tab.status.saved;
  byId("checks").ariaPressed = tab.onlyChecks;
  Object.assign(byId("skipped"), { hidden: !tab.skipped.size, textContent: `Show ${tab.skipped.size} skipped` });
  drawControls();
}

// What the other scripts share. Labels and file names reach the page as text nodes only, never as markup.
const byId = (id) => document.getElementById(id);
const about = JSON.parse(byId("about").textContent);
const token = new URLSearchParams(location.search).get("token");

// The server holds every decision. This is only what one tab is looking at.
const tab = {
  request: { view: about.views[0].name },
  screen: { layout: "blank", cards: [], text: "" },
  status: { classes: [] },
  picked: new Set(), // ids of the tiles that are ticked
  skipped: new Set(),
  leftOut: [], // ids that were unticked in a grid, and come next one by one
  entries: [], // the journal's entries that this tab made, and so may undo
  onlyChecks: false,
  keyStart: "", // the first keys of a class that takes several
  isBusy: false,
};

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child != null && child !== false));
  return made;
}

const button = (properties, ...children) => element("button", { type: "button", ...properties }, ...children);
const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const plain = (label) => label.toLowerCase().replace(/[\s_-]+/g, " ");
const typedText = () => byId("typed").value.trim();
const addressOf = (picture, size) => `/pictures/${size}/${picture}?token=${token}`;

function say(text, isProblem = false) {
  Object.assign(byId("message"), { textContent: text, className: isProblem ? "problem" : "" });
}

async function post(path, content) {
  const sent = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(content) };
  const reply = await fetch(`/${path}?token=${token}`, sent).catch(() => {
    throw new Error("circles does not answer, so your last step was not confirmed. Your earlier answers are saved. Start it again, and open the address that it prints.");
  });
  const received = await reply.json().catch(() => ({ problem: reply.statusText }));
  if (!reply.ok) throw Object.assign(new Error(received.problem), { isConflict: reply.status === 409 });
  return received;
}

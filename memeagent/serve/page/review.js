// Going through verdicts one at a time.
"use strict";

const LISTED = 7;
const state = { items: [], adjective: "", place: 0, clear: false, last: null, drafts: new Map() };
let turn = Promise.resolve();

const current = () => state.items[state.place];
const wording = (label) => (label ? state.adjective : `not ${state.adjective}`);
const outcome = ({ label, decision }) =>
  label === null ? "Decided" : decision.label === label ? "Agreed" : "Corrected";

/** One action at a time, so that quick keys reach the memes that they were meant for. */
function act(action) {
  turn = turn.then(() => current() && action()).catch((error) => show("error", error.message));
}

/** The two decisions on an item, each as its key, its button's text and its label. */
function choices({ label }) {
  if (label === null) return [["y", `Yes: ${wording(1)}`, 1], ["n", `No: ${wording(0)}`, 0]];
  return [["a", "Agree", label], ["c", `Change to ${wording(1 - label)}`, 1 - label]];
}

function verdictTag({ label, status, score }) {
  if (label === null) return el("span.tag.warn", status);
  return el(`span.tag.${label ? "bad" : "good"}`, wording(label), score !== null && ` ${score.toFixed(2)}`);
}

function quoted(heading, text) {
  return text && el("div", el("h3.label", heading), el("blockquote.text", text));
}

function listed(item, place) {
  const button = el("button", el("span.soft", place + 1), el("span.name", item.image.split(/[\\/]/).pop()),
    item.decision && el("span.tag", outcome(item)), verdictTag(item));
  if (place === state.place) button.setAttribute("aria-current", "true");
  on(button, "click", () => act(() => go(place)));
  return el("li", button);
}

function draw() {
  const item = current();
  const done = state.items.filter(({ decision }) => decision);
  const corrected = done.filter((one) => outcome(one) === "Corrected").length;
  show("count", `${done.length} of ${state.items.length} reviewed, ${corrected} corrected`);
  byId("verdict").replaceChildren(el("div.stack",
    el("div.row", el("h2", `${state.place + 1} of ${state.items.length}`), verdictTag(item),
      item.decision && el("span.tag", `${outcome(item)}: ${wording(item.decision.label)}`)),
    el("p.soft.text", item.image), el("p.text", item.reason),
    quoted("Rule", item.rule), quoted("The post", item.context)));
  for (const [place, [key, text]] of choices(item).entries()) {
    byId(["first", "second"][place]).replaceChildren(text, el("kbd", key.toUpperCase()));
  }
  const start = Math.max(0, Math.min(state.place - 2, state.items.length - LISTED));
  byId("list").replaceChildren(...state.items.slice(start, start + LISTED).map((one, n) => listed(one, start + n)));
  byId("undo").disabled = !item.decision && state.last === null;
}

async function drawPicture(clear) {
  const item = current();
  state.clear = clear;
  byId("meme").hidden = true;
  const found = await call(`review/${item.id}/picture?clear=${clear}`)
    .then((response) => response.json(), (error) => ({ error: error.message }));
  if (item !== current() || clear !== state.clear) return;
  if (found.picture) {
    Object.assign(byId("meme"), { src: found.picture, alt: clear ? "The meme" : "The meme, blurred", hidden: false });
  }
  byId("hint").replaceChildren(...(found.error ? [found.error] : ["Show the picture", el("kbd", "S")]));
  byId("hint").hidden = clear && !found.error;
}

function go(place) {
  state.place = Math.max(0, Math.min(place, state.items.length - 1));
  byId("note").value = state.drafts.get(current()) ?? current().decision?.note ?? "";
  draw();
  drawPicture(false);
}

async function save(item, label) {
  const note = state.drafts.get(item) ?? item.decision?.note ?? "";
  const options = label === null ? { method: "DELETE" } : { method: "PUT", body: JSON.stringify({ label, note }) };
  item.decision = (await (await call(`review/${item.id}`, options)).json()).decision;
  state.drafts.set(item, state.drafts.get(item) ?? note);
  show("error", null);
}

function firstOpen(from) {
  const later = state.items.findIndex((item, place) => place >= from && !item.decision);
  return later >= 0 ? later : state.items.findIndex((item) => !item.decision);
}

async function decide(choice) {
  if (!choice) return;
  await save(current(), choice[2]);
  state.last = state.place;
  const open = firstOpen(state.place);
  go(open < 0 ? state.place : open);
}

/** Withdraws the decision that is shown, or else the one made last. */
async function undo() {
  const place = current().decision ? state.place : state.last;
  if (place === null) return;
  await save(state.items[place], null);
  state.last = null;
  go(place);
}

async function connect() {
  try {
    const { items, adjective, decisions } = await (await call("review")).json();
    Object.assign(state, { items, adjective });
    show("saved", `Each decision is saved at once, in ${decisions}. Give that file to adapt or patterns build.`);
    show("error", null);
    lock(false);
    go(firstOpen(0));
  } catch (error) {
    show("error", error.message);
  }
}

const BUTTONS = {
  reveal: () => drawPicture(!state.clear),
  first: () => decide(choices(current())[0]),
  second: () => decide(choices(current())[1]),
  back: () => go(state.place - 1),
  next: () => go(state.place + 1),
  undo,
};
const KEYS = { s: "reveal", k: "back", arrowleft: "back", j: "next", arrowright: "next", u: "undo" };

for (const [id, action] of Object.entries(BUTTONS)) on(byId(id), "click", () => act(action));
on(byId("note"), "input", ({ target }) => state.drafts.set(current(), target.value));
on(byId("note"), "change", () => act(() => current().decision && save(current(), current().decision.label)));
document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || byId("main").hidden) return;
  if (event.target === byId("note")) {
    if (key === "enter" || key === "escape") event.target.blur();
  } else if (key === "/") {
    event.preventDefault();
    byId("note").focus();
  } else if (Object.hasOwn(KEYS, key)) {
    act(BUTTONS[KEYS[key]]);
  } else if (!event.repeat) { // A key that is held must not decide a run of unseen memes.
    act(() => decide(choices(current()).find(([own]) => own === key)));
  }
});
onUnlock(connect);
connect();

// Going through verdicts one at a time.
"use strict";

const LISTED = 7;
const DOUBLE_TAP = 600;

const view = {
  item: null,
  /** The decision that the reviewer is known to have seen on the item. */
  seen: null,
  clear: false,
  /** The timer that ends the buttons' rest, while they rest. */
  resting: null,
  busy: false,
  again: false,
};

const wording = (label) => (label ? queue.listing.adjective : `not ${queue.listing.adjective}`);
const outcome = (item) =>
  item.label === null ? "Decided" : decisionOn(item).label === item.label ? "Agreed" : "Corrected";
const isCorrected = (item) => decisionOn(item) && outcome(item) === "Corrected";

const FILTERS = {
  All: () => true,
  Open: (item) => !decisionOn(item),
  Reviewed: decisionOn,
  Corrected: isCorrected,
  Flagged: (item) => item.label === 1,
  "Not flagged": (item) => item.label === 0,
  "No verdict": (item) => item.label === null,
  "With a note": noteOn,
};

/** The items that pass the search and the filter, riskiest first. */
function matching() {
  const fold = (text) => text.normalize("NFKC").toLowerCase();
  const words = fold(byId("search").value).split(/\s+/).filter(Boolean);
  const hasWords = (item) => {
    const text = fold([item.image, item.context, item.text, item.reason, item.rule, noteOn(item)].join("\n"));
    return words.every((word) => text.includes(word));
  };
  const passing = [...queue.items.values()].filter(FILTERS[byId("filter").value]);
  return words.length ? passing.filter(hasWords) : passing;
}

/** The next open item after this one, going round. One that another reviewer holds comes last. */
function openAfter(item) {
  const open = matching().filter((one) => one !== item && !decisionOn(one));
  const free = open.filter(({ id }) => !queue.held.has(id));
  const pool = free.length ? free : open;
  return pool.find(({ number }) => number > (item?.number ?? 0)) ?? pool[0];
}

/** The next item is held too, so that two reviewers never arrive at it together. */
const toHold = (item) => [item, openAfter(item)].filter(Boolean);

/** The two decisions on an item, each as its key, its button's text and its label. */
function choices({ label }) {
  if (label === null) return [["y", `Yes: ${wording(1)}`, 1], ["n", `No: ${wording(0)}`, 0]];
  return [["a", "Agree", label], ["c", `Change to ${wording(1 - label)}`, 1 - label]];
}

function verdictTag({ label, status, score }) {
  if (label === null) return el("span.tag.warn", status === "failed" ? "detect failed" : status);
  return el(`span.tag.${label ? "bad" : "good"}`, wording(label), score !== null && ` ${score.toFixed(2)}`);
}

function quoted(heading, text) {
  return text && el("div", el("h3.label", heading), el("blockquote.text", text));
}

function linkTo(item, ...children) {
  const button = el("button", ...children);
  button.dataset.item = item.id;
  return button;
}

function listed(item) {
  const button = linkTo(item, el("span.soft", item.number), el("span.name", item.image.split(/[\\/]/).pop()),
    decisionOn(item) && el("span.tag", outcome(item)), verdictTag(item));
  if (item === view.item) button.setAttribute("aria-current", "true");
  return el("li", button);
}

/** Leaves an unchanged part alone, so that it keeps its focus and selection, and is not read aloud again. */
function fill(id, ...children) {
  const fresh = byId(id).cloneNode();
  fresh.append(...children.filter(Boolean));
  if (!fresh.isEqualNode(byId(id))) byId(id).replaceChildren(...fresh.childNodes);
}

function notice() {
  const { item } = view;
  if (queue.overtaken.has(item.id)) return ["Not saved: someone else changed this one first. Choose again to replace their decision."];
  const other = [...queue.overtaken].map((id) => queue.items.get(id)).find(Boolean);
  if (other) return [`Not saved: someone else changed number ${other.number} first.`, linkTo(other, "Show it")];
  if (!isSame(decisionOn(item), view.seen)) return ["Someone else has just changed this one."];
  if (decisionOn(item) && decisionOn(item).note !== noteOn(item)) return ["This note is not saved yet. Enter saves it."];
  if (queue.held.has(item.id) && !decisionOn(item)) return ["Another reviewer is about to decide this one."];
  return [];
}

function drawVerdict() {
  const { item } = view;
  const decision = decisionOn(item);
  fill("verdict", el("div.stack",
    el("div.row", el("h2", `${item.number} of ${queue.items.size}`), verdictTag(item),
      decision && el("span.tag", `${outcome(item)}: ${wording(decision.label)}`)),
    decision?.note !== noteOn(item) && quoted("The saved note", decision?.note),
    el("p.text", item.reason), item.notice && el("p.soft", item.notice),
    quoted("Rule", item.rule), quoted("The post", item.context),
    quoted("Its words", item.text), el("p.soft.text", item.image)));
  for (const [place, [key, text]] of choices(item).entries()) {
    fill(["first", "second"][place], text, el("kbd", key.toUpperCase()));
  }
  if (byId("note").value !== noteOn(item)) byId("note").value = noteOn(item);
  byId("note").classList.toggle("unsaved", noteOn(item) !== (item.decision?.note ?? ""));
  byId("undo").disabled = !queue.steps.length;
  byId("withdraw").disabled = !decision;
  fill("notice", ...notice());
  byId("notice").hidden = !notice().length;
}

function drawQueue() {
  const all = [...queue.items.values()];
  const saving = all.filter(({ id }) => queue.unsaved.has(id)).length;
  const saved = all.filter((item) => item.decision && decisionOn(item));
  const waiting = saving ? `, ${saving} not saved yet` : "";
  fill("count", `${saved.length} of ${all.length} reviewed, ${saved.filter(isCorrected).length} corrected${waiting}`);
  byId("count").classList.toggle("good", saved.length === all.length);
  const error = queue.error && saving ? `Not saved yet. ${queue.error} This page keeps trying.` : queue.error;
  fill("error", error);
  byId("error").hidden = !error;

  const found = matching();
  const before = found.filter(({ number }) => number < view.item.number).length;
  const start = Math.max(0, Math.min(before - 2, found.length - LISTED));
  fill("list", ...found.slice(start, start + LISTED).map(listed));
  fill("matches", `Matches: ${found.length} of ${all.length}`);
  byId("matches").hidden = found.length === all.length;
}

function draw() {
  const { policy, problems, decisions } = queue.listing;
  drawVerdict();
  drawQueue();
  fill("policy", policy || "It was not recorded. Run the same detect command again, and restart this server.");
  fill("problems", `Rows of the results that cannot be read: ${problems.length}. The first is ${problems[0]}`);
  byId("problems").hidden = !problems.length;
  fill("saved", `Each decision is saved at once, in ${decisions}. Give that file to adapt or patterns build.`);
}

async function drawPicture(clear) {
  const { item } = view;
  view.clear = clear;
  byId("meme").hidden = byId("enlarge").hidden = true;
  show("hint", "Loading…");
  const found = await ask(`review/${item.id}/picture?clear=${clear}`, "GET").catch((error) => ({ error: error.message }));
  if (item !== view.item || clear !== view.clear) return;
  if (found.picture) {
    Object.assign(byId("meme"), { src: found.picture, alt: clear ? "The meme" : "The meme, blurred", hidden: false });
  }
  fill("hint", ...(found.error ? [found.error] : ["Show the picture", el("kbd", "S")]));
  byId("hint").hidden = clear && !found.error;
  byId("enlarge").hidden = !byId("hint").hidden;
}

function enlarge() {
  if (byId("enlarge").hidden) return;
  byId("whole").src = byId("meme").src;
  byId("large").showModal();
  byId("large").scrollTop = 0;
}

/** Draws what has changed here, and then exchanges it with the server. */
async function sync() {
  draw();
  view.again = true;
  if (view.busy) return;
  view.busy = true;
  try {
    while (view.again && !byId("main").hidden) {
      view.again = false;
      await exchange(() => toHold(view.item));
      if (!queue.items.has(view.item.id)) go(openAfter() ?? queue.items.values().next().value);
      if (queue.overtaken.has(view.item.id)) pointOutChange();
      draw();
    }
  } finally {
    view.busy = false;
  }
}

function go(item) {
  if (!item) return draw();
  byId("note").blur(); // This saves an edited note while its own meme is still the one shown.
  const isOther = item !== view.item;
  if (isOther) queue.overtaken.delete(view.item?.id);
  Object.assign(view, { item, seen: decisionOn(item) });
  stored("sessionStorage", "place", item.id);
  if (isOther) {
    byId("verdict").scrollTop = 0;
    drawPicture(false);
  }
  sync();
}

/** Makes the buttons ignore taps for a moment, so that a double tap cannot decide what nobody saw. */
function rest() {
  const mark = (isResting) => [...byId("choices").children].forEach((one) => one.setAttribute("aria-disabled", isResting));
  mark(true);
  clearTimeout(view.resting);
  view.resting = setTimeout(() => {
    view.resting = null;
    mark(false);
  }, DOUBLE_TAP);
}

/** If the decision has changed since the reviewer came, says so, and gives them a moment to see it. */
function pointOutChange() {
  if (isSame(decisionOn(view.item), view.seen)) return;
  queue.overtaken.add(view.item.id);
  view.seen = decisionOn(view.item);
  rest();
}

/** Changes the decision that is shown, unless that would replace one unseen. Returns whether it did. */
function changeShown(decision) {
  const { item } = view;
  pointOutChange();
  if (view.resting && queue.overtaken.has(item.id)) return false;
  queue.overtaken.delete(item.id);
  change(item, decision);
  view.seen = decision;
  return true;
}

function decide(label) {
  const { item } = view;
  go((changeShown({ label, note: noteOn(item) }) && openAfter(item)) || item);
}

function tapped(place) {
  if (view.resting) return;
  decide(choices(view.item)[place][2]);
  rest();
}

function saveNote() {
  const decision = decisionOn(view.item);
  if (!decision || !isSame(decision, view.seen)) return;
  changeShown({ label: decision.label, note: noteOn(view.item) });
  sync();
}

/** Opens the item that this tab showed before a reload, or else the first that nobody else holds. */
async function connect() {
  try {
    await loadListing();
    let item = view.item ?? queue.items.get(stored("sessionStorage", "place"));
    for (let tries = 0; !item && tries < 5; tries++) {
      const wanted = openAfter() ?? queue.items.values().next().value;
      await visit(toHold(wanted));
      if (!queue.held.has(wanted.id) || tries === 4) item = wanted;
    }
    lock(false);
    go(item);
  } catch (error) {
    show("error", error.message);
  }
}

const BUTTONS = {
  reveal: () => drawPicture(!view.clear),
  enlarge,
  first: () => tapped(0),
  second: () => tapped(1),
  back: () => go(matching().findLast(({ number }) => number < view.item.number)),
  next: () => go(matching().find(({ number }) => number > view.item.number)),
  undo: () => queue.steps.length && go(undoStep()),
  withdraw: () => {
    changeShown(null);
    sync();
  },
};
const KEYS = {
  s: "reveal", e: "enlarge", k: "back", arrowleft: "back", j: "next", arrowright: "next", u: "undo", r: "withdraw",
};

function onKey(event) {
  const key = event.key?.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || byId("main").hidden) return;
  if (byId("large").open) {
    if (key === "e") byId("large").close();
  } else if (event.target.matches("input, select")) {
    if (key === "enter" && event.target === byId("search")) go(matching()[0]);
    if (key === "enter" && event.target === byId("note")) saveNote();
    if (key === "enter" || key === "escape") event.target.blur();
  } else if (event.repeat && !["back", "next"].includes(KEYS[key])) {
    // A key that is held must not decide a run of unseen memes, nor press a button again.
    if (key === "enter") event.preventDefault();
  } else if (key === "/" || key === "f") {
    event.preventDefault();
    byId(key === "/" ? "note" : "search").focus();
  } else if (Object.hasOwn(KEYS, key)) {
    BUTTONS[KEYS[key]]();
  } else {
    const choice = choices(view.item).find(([own]) => own === key);
    if (choice) decide(choice[2]);
  }
}

function jumpTo(item) {
  go(item);
  scrollTo(0, 0);
  rest();
}

/** Handles an event once there is an item to act on. */
function whenReady(target, type, handle) {
  target.addEventListener(type, (event) => view.item && handle(event));
}

byId("filter").append(...Object.keys(FILTERS).map((name) => el("option", name)));
for (const [id, action] of Object.entries(BUTTONS)) whenReady(byId(id), "click", action);
whenReady(document, "keydown", onKey);
whenReady(byId("main"), "click", ({ target }) => {
  const id = target.closest("[data-item]")?.dataset.item;
  if (id) jumpTo(queue.items.get(id));
});
whenReady(byId("note"), "input", ({ target }) => {
  setDraft(view.item.id, target.value === (decisionOn(view.item)?.note ?? "") ? null : target.value);
  drawVerdict();
});
whenReady(byId("note"), "change", saveNote);
whenReady(byId("search"), "input", drawQueue);
whenReady(byId("filter"), "change", ({ target }) => {
  target.blur();
  go(matching()[0]);
});
whenReady(byId("jump"), "change", ({ target }) => {
  if (target.value) jumpTo([...queue.items.values()][Math.max(1, Math.min(Math.round(target.value), queue.items.size)) - 1]);
  target.value = "";
});
// A long strip would be a sliver if it were fitted whole, so its top is shown until it is enlarged.
byId("meme").addEventListener("load", ({ target }) => {
  const isTall = target.classList.toggle("tall", target.naturalHeight > 2 * target.naturalWidth);
  fill("enlarge", isTall ? "Show all of it" : "Enlarge", el("kbd", "E"));
});
whenReady(document, "visibilitychange", () => document.hidden || sync());
whenReady(window, "pagehide", () => visit([], { keepalive: true }).catch(() => {}));
whenReady(window, "beforeunload", (event) => queue.unsaved.size && event.preventDefault());
setInterval(() => view.item && (!document.hidden || queue.unsaved.size) && sync(), VISIT_EVERY);
onUnlock(connect);
connect();

// Going through the results one at a time.
"use strict";

const LISTED = 7;
const REST = 600;

const view = {
  item: null,
  /** The decision that the reviewer is known to have seen on the item. */
  seen: null,
  clear: false,
  /** The state of the item's picture: `loading`, `shown` or `gone`. */
  picture: "loading",
  /** The choice that was last tried on the item and could not be made. */
  refused: null,
  /** The timer that ends the choices' rest, while they rest. */
  resting: null,
  busy: false,
  again: false,
};

const filters = () => ({ All: () => true, Open: (item) => !decisionOn(item), Reviewed: decisionOn, ...kind.filters });
/** The box in which the decision's text is written. */
const textBox = () => byId(kind.text);

/** The items that pass the search and the filter, in the queue's order. */
function matching() {
  const fold = (text) => text.normalize("NFKC").toLowerCase();
  const words = fold(byId("search").value).split(/\s+/).filter(Boolean);
  const hasWords = (item) => {
    const text = fold([item.image, item.context, item.text, item.reason, item.rule, textOn(item)].join("\n"));
    return words.every((word) => text.includes(word));
  };
  const passing = [...queue.items.values()].filter(filters()[byId("filter").value]);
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
    kind.tags(item));
  if (item === view.item) button.setAttribute("aria-current", "true");
  return el("li", button);
}

/** Leaves an unchanged part alone, so that it keeps its focus, selection and open parts, and is not read aloud again. */
function fill(id, ...children) {
  const [part, fresh] = [byId(id), el("div", children)];
  if (part.drawn?.isEqualNode(fresh)) return;
  part.drawn = fresh.cloneNode(true);
  part.replaceChildren(...fresh.childNodes);
}

const obstacleTo = (choice) => kind.obstacle(view.item, choice, view.picture);

function notice() {
  const { item } = view;
  if (queue.overtaken.has(item.id)) return ["Not saved: someone else changed this one first. Choose again to replace their decision."];
  const other = [...queue.overtaken].map((id) => queue.items.get(id)).find(Boolean);
  if (other) return [`Not saved: someone else changed number ${other.number} first.`, linkTo(other, "Show it")];
  if (!isSame(decisionOn(item), view.seen)) return ["Someone else has just changed this one."];
  if (view.refused !== null && obstacleTo(view.refused)) return [obstacleTo(view.refused)];
  if (decisionOn(item) && savedText(item) !== textOn(item)) return [kind.unsavedText];
  if (queue.held.has(item.id) && !decisionOn(item)) return ["Another reviewer is about to decide this one."];
  return [];
}

function drawItem() {
  const { item } = view;
  fill("verdict", el("div.stack",
    el("div.row", el("h2", `${item.number} of ${queue.items.size}`), kind.heading(item),
      Object.assign(el("span.soft.name", item.image), { title: item.image })),
    kind.details(item), item.notice && el("p.soft", item.notice), quoted("The post", item.context),
    quoted("Its words", item.text)));
  fill("background", kind.background(item));
  for (const [place, [key, text, choice]] of kind.choices(item).entries()) {
    const button = byId("choices").children[place];
    fill(button.id, text, el("kbd", key.toUpperCase()));
    button.setAttribute("aria-disabled", Boolean(view.resting || obstacleTo(choice)));
  }
  if (textBox().value !== textOn(item)) textBox().value = textOn(item);
  textBox().classList.toggle("unsaved", textOn(item) !== (textIn(item.decision) || item.draft || ""));
  byId("undo").disabled = !queue.steps.length;
  byId("withdraw").disabled = !decisionOn(item);
  fill("notice", ...notice());
  byId("notice").hidden = !notice().length;
}

function drawQueue() {
  const all = [...queue.items.values()];
  const saving = all.filter(({ id }) => queue.unsaved.has(id)).length;
  const saved = all.filter((item) => item.decision && decisionOn(item));
  const waiting = saving ? `, ${saving} not saved yet` : "";
  fill("count", `${saved.length} of ${all.length} reviewed, ${kind.tally(saved)}${waiting}`);
  const isDone = saved.length === all.length && !saving;
  byId("count").classList.toggle("good", isDone);
  fill("advice", `The review is done. ${queue.listing.advice}`);
  fill("command", queue.listing.command);
  byId("done").hidden = !isDone;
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
  const { problems, decisions } = queue.listing;
  drawItem();
  drawQueue();
  fill("problems", `Rows of the results that are left out: ${problems.length}. The first is ${problems[0]}`);
  byId("problems").hidden = !problems.length;
  fill("saved", `Each decision is saved at once. The data set is ${decisions}.`);
}

async function drawPicture(clear) {
  const { item } = view;
  view.clear = clear;
  byId("meme").hidden = byId("enlarge").hidden = true;
  fill("hint", "Loading…");
  byId("hint").hidden = false;
  const found = await ask(`review/${item.id}/picture?clear=${clear}`, "GET").catch((error) => ({ error: error.message }));
  if (item !== view.item || clear !== view.clear) return;
  if (found.picture) {
    Object.assign(byId("meme"), { src: found.picture, alt: clear ? "The meme" : "The meme, blurred", hidden: false });
  }
  fill("hint", ...(found.error ? [found.error] : ["Show the picture", el("kbd", "S")]));
  byId("hint").hidden = clear && !found.error;
  byId("enlarge").hidden = !byId("hint").hidden;
  view.picture = found.error ? "gone" : "shown";
  drawItem();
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
      const { item, item: { draft } } = view;
      await exchange(() => toHold(view.item));
      const current = queue.items.get(view.item.id);
      // The results have changed under the reviewer's eyes, so the next key may be meant for the old ones.
      if (item.draft !== draft || !current) rest();
      // If the page moved on from someone who is writing, their next letters would be choices.
      if (current !== view.item && document.activeElement !== textBox()) {
        go(current ?? openAfter() ?? queue.items.values().next().value);
      }
      if (queue.overtaken.has(view.item.id)) pointOutChange();
      draw();
    }
  } finally {
    view.busy = false;
  }
}

function go(item) {
  if (!item) return draw();
  textBox().blur(); // This saves an edited text while its own meme is still the one shown.
  const isOther = item !== view.item;
  if (isOther) queue.overtaken.delete(view.item?.id);
  Object.assign(view, { item, seen: decisionOn(item) });
  stored("sessionStorage", "place", item.id);
  if (isOther) {
    Object.assign(view, { picture: "loading", refused: null });
    byId("verdict").scrollTop = textBox().scrollTop = 0;
    drawPicture(!kind.blurs);
  }
  sync();
}

/** Ignores choices for a moment, so that a double tap or key press cannot decide what nobody saw. */
function rest() {
  clearTimeout(view.resting);
  view.resting = setTimeout(() => {
    view.resting = null;
    drawItem();
  }, REST);
  drawItem();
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

const decisionFor = (choice) => ({ [kind.choice]: choice, [kind.text]: textOn(view.item) });

/** Whether this choice can be made now. If it cannot, the notice says why. */
function allows(choice) {
  view.refused = obstacleTo(choice) ? choice : null;
  drawItem();
  return view.refused === null;
}

/** Makes the first or the second choice, and goes on to the next open item. */
function decide(place) {
  const { item } = view;
  const choice = kind.choices(item)[place][2];
  if (view.resting || !allows(choice)) return;
  go((changeShown(decisionFor(choice)) && openAfter(item)) || item);
  rest();
}

function saveText() {
  const decision = decisionOn(view.item);
  if (!decision || !isSame(decision, view.seen) || !allows(choiceIn(decision))) return;
  changeShown(decisionFor(choiceIn(decision)));
  sync();
}

function setText(text) {
  setTyped(view.item.id, text === savedText(view.item) ? null : text);
  drawItem();
}

/** Opens the item that this tab showed before a reload, or else the first that nobody else holds. */
async function connect() {
  try {
    await loadListing();
    document.body.className = queue.listing.kind;
    textBox().parentElement.hidden = false;
    fill("filter", Object.keys(filters()).map((name) => el("option", name)));
    let item = view.item ?? queue.items.get(stored("sessionStorage", "place"));
    for (let tries = 0; !item && tries < 5; tries++) {
      const wanted = openAfter() ?? queue.items.values().next().value;
      await visit(toHold(wanted));
      if (!queue.held.has(wanted.id) || tries === 4) item = wanted;
    }
    lock(false);
    go(item);
  } catch (error) {
    fill("error", error.message);
    byId("error").hidden = false;
  }
}

const BUTTONS = {
  reveal: () => drawPicture(!view.clear),
  enlarge,
  first: () => decide(0),
  second: () => decide(1),
  back: () => go(matching().findLast(({ number }) => number < view.item.number)),
  next: () => go(matching().find(({ number }) => number > view.item.number)),
  undo: () => queue.steps.length && go(undoStep()),
  withdraw: () => {
    changeShown(null);
    sync();
  },
};
const KEYS = { s: "reveal", k: "back", arrowleft: "back", j: "next", arrowright: "next", u: "undo", r: "withdraw" };

function onKeyInBox({ target, ctrlKey, metaKey, repeat }, key) {
  // A reference may have several lines, so there Enter alone is part of the text.
  if (target === byId("reference") && key === "enter") return (ctrlKey || metaKey) && !repeat && decide(0);
  if (key === "enter" && target === byId("search")) go(matching()[0]);
  if (key === "escape" || key === "enter") {
    if (target === textBox()) saveText();
    target.blur();
  }
}

function onKey(event) {
  const key = event.key?.toLowerCase();
  if (event.isComposing || byId("main").hidden) return;
  if (event.target.matches("input, select, textarea")) return onKeyInBox(event, key);
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const place = kind.choices(view.item).findIndex(([own]) => own === key);
  if (event.repeat && !["back", "next"].includes(KEYS[key])) {
    // A key that is held must not decide a run of unseen memes, nor press a button again.
    if (key === "enter") event.preventDefault();
  } else if (byId("large").open) {
    if (key === kind.keys.enlarge) byId("large").close();
  } else if (key === kind.keys.enlarge) {
    enlarge();
  } else if (key === kind.keys.write || key === "f") {
    event.preventDefault();
    (key === "f" ? byId("search") : textBox()).focus();
  } else if (Object.hasOwn(KEYS, key)) {
    BUTTONS[KEYS[key]]();
  } else if (place >= 0) {
    decide(place);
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

for (const [id, action] of Object.entries(BUTTONS)) whenReady(byId(id), "click", action);
whenReady(document, "keydown", onKey);
whenReady(byId("main"), "click", ({ target }) => {
  const id = target.closest("[data-item]")?.dataset.item;
  if (id) jumpTo(queue.items.get(id));
  if (target.matches(".restore")) {
    setText(view.item.draft);
    saveText();
  }
});
for (const box of [byId("note"), byId("reference")]) {
  whenReady(box, "input", () => setText(box.value));
  whenReady(box, "change", saveText);
}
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
  fill("enlarge", isTall ? "Show all of it" : "Enlarge", el("kbd", kind.keys.enlarge.toUpperCase()));
});
whenReady(document, "visibilitychange", () => document.hidden || sync());
whenReady(window, "pagehide", () => visit([], { keepalive: true }).catch(() => {}));
whenReady(window, "beforeunload", (event) => queue.unsaved.size && event.preventDefault());
setInterval(() => view.item && (!document.hidden || queue.unsaved.size) && sync(), VISIT_EVERY);
onUnlock(connect);
connect();

// The page's copy of the queue, and keeping it in step with the server and the other reviewers.
// A choice takes effect on the page at once, and waits in `unsaved` until the server has it.
"use strict";

const VISIT_EVERY = 2000;
const PATIENCE = 60000;
const STEPS_KEPT = 200;

/**
 * The kinds of review, by name. A decision has a choice and a text, and `kind.choice` and
 * `kind.text` name those two fields. The text starts as the item's draft, if it has one.
 */
const KINDS = {};
let kind = null;

const queue = {
  reviewer: crypto.getRandomValues(new Uint32Array(3)).join("-"),
  listing: null,
  items: new Map(),
  /** The ids that other reviewers are working on. */
  held: new Set(),
  /** By id, a decision or null, with the version of the item that the reviewer saw. */
  unsaved: new Map(),
  /** By id, a text that the server does not have yet. */
  typed: new Map(),
  /** What Undo can take back, oldest first. */
  steps: [],
  /** The ids on which someone else's decision came first. */
  overtaken: new Set(),
  error: null,
};

/** Browsers that block site data throw on any use of the storage, and so does a full one. */
function stored(kind, name, value) {
  const key = `review ${queue.listing.decisions} ${name}`;
  try {
    if (value === undefined) return JSON.parse(window[kind].getItem(key));
    if (value === null) window[kind].removeItem(key);
    else window[kind].setItem(key, JSON.stringify(value));
  } catch {
    // The page then keeps its work only while it is open.
  }
  return null;
}

function rememberWork() {
  const { unsaved, steps, overtaken } = queue;
  stored("sessionStorage", "work", { unsaved: [...unsaved], steps: steps.slice(-STEPS_KEPT), overtaken: [...overtaken] });
}

function recallWork() {
  const { unsaved = [], steps = [], overtaken = [] } = stored("sessionStorage", "work") ?? {};
  Object.assign(queue, { unsaved: new Map(unsaved), steps, overtaken: new Set(overtaken) });
}

function recallTyped() {
  for (const id of queue.items.keys()) {
    const text = stored("localStorage", id);
    if (text !== null && !queue.typed.has(id)) queue.typed.set(id, text);
  }
}

function setTyped(id, text) {
  if (text === null) queue.typed.delete(id);
  else queue.typed.set(id, text);
  stored("localStorage", id, text);
}

const choiceIn = (decision) => decision?.[kind.choice];
const textIn = (decision) => decision?.[kind.text];
const isSame = (one, other) => choiceIn(one) === choiceIn(other) && textIn(one) === textIn(other);
const decisionOn = (item) => (queue.unsaved.get(item.id) ?? item).decision;
const savedText = (item) => textIn(decisionOn(item)) || item.draft || "";
const textOn = (item) => queue.typed.get(item.id) ?? savedText(item);

/** Keeps what a person wrote on an item whose decision is about to be withdrawn. */
function keepText(item) {
  if (textOn(item) !== (item.draft ?? "")) setTyped(item.id, textOn(item));
}

function send(item, decision) {
  const waiting = queue.unsaved.get(item.id) ?? { seen: item.version };
  queue.unsaved.set(item.id, Object.assign(waiting, { decision }));
  rememberWork();
}

/** Makes a decision on an item, or withdraws it with null, as a step that can be undone. */
function change(item, decision) {
  if (isSame(decisionOn(item), decision)) return;
  const before = decisionOn(item);
  if (!decision) keepText(item);
  queue.steps.push({ id: item.id, before, after: decision });
  send(item, decision);
}

/** Takes back the last step, unless someone else has changed that item since. Returns the item. */
function undoStep() {
  const { id, before, after } = queue.steps.pop();
  const item = queue.items.get(id);
  if (isSame(decisionOn(item), after)) {
    if (!before) keepText(item);
    else if (queue.typed.get(id) === textIn(after)) setTyped(id, null);
    send(item, before);
  } else {
    queue.overtaken.add(id);
    rememberWork();
  }
  return item;
}

async function ask(path, method, body, more) {
  const options = { method, body: body ? JSON.stringify(body) : null, signal: AbortSignal.timeout(PATIENCE) };
  return (await call(path, { ...options, ...more })).json();
}

async function loadListing() {
  const isFirst = !queue.listing;
  const listing = await ask("review", "GET");
  // Another review may have been started at the same address.
  if (!isFirst && listing.kind !== queue.listing.kind) return location.reload();
  queue.listing = listing;
  kind = KINDS[listing.kind];
  const fresh = queue.listing.items.map((item, place) =>
    [item.id, Object.assign(queue.items.get(item.id) ?? {}, item, { number: place + 1 })]);
  queue.items = new Map(fresh);
  if (isFirst) recallWork();
  recallTyped();
  queue.steps = queue.steps.filter(({ id }) => queue.items.has(id));
}

/** Asks the others to pass over these items, and learns what they have done. */
async function visit(items, more) {
  const { reviewer, listing } = queue;
  const news = await ask("visits", "POST", { reviewer, hold: items.map(({ id }) => id), changes: listing.changes }, more);
  queue.held = new Set(news.held);
  if (news.session !== listing.session) return loadListing();
  Object.assign(listing, { changes: news.changes, advice: news.advice, command: news.command });
  for (const item of news.items) Object.assign(queue.items.get(item.id), item);
}

function settle(item) {
  queue.unsaved.delete(item.id);
  if (queue.typed.get(item.id) === textIn(item.decision)) setTyped(item.id, null);
}

async function save(item, waiting) {
  const { decision, seen } = waiting;
  try {
    Object.assign(item, await ask(`review/${item.id}?seen=${seen}`, decision ? "PUT" : "DELETE", decision));
  } catch (error) {
    // Without the server's own refusal, the decision may have been saved and only the reply lost.
    if (!error.kind) waiting.perhaps = [...waiting.perhaps ?? [], decision].slice(-STEPS_KEPT);
    throw error;
  }
  waiting.seen = item.version;
  if (isSame(waiting.decision, decision)) settle(item);
}

/** Gives up each unsaved decision that would replace one which its reviewer has not seen. */
function giveWay() {
  for (const [id, waiting] of queue.unsaved) {
    const item = queue.items.get(id);
    if (!item || item.version === waiting.seen) continue;
    if (waiting.perhaps?.some((sent) => isSame(sent, item.decision))) {
      waiting.seen = item.version;
      continue;
    }
    const { decision } = waiting;
    const hasWritten = decision && textIn(decision) !== (item.draft ?? "");
    const agrees = isSame(decision, item.decision) || (choiceIn(decision) === choiceIn(item.decision) && !hasWritten);
    if (!agrees) queue.overtaken.add(id);
    if (!agrees && hasWritten && !queue.typed.has(id)) setTyped(id, textIn(decision));
    queue.steps = queue.steps.filter((step) => step.id !== id);
    settle(item);
  }
}

/** Saves what is unsaved, and then visits. Only one round runs at a time, so replies keep their order. */
async function exchange(wanted) {
  const failed = new Map();
  let error = null;
  for (const [id, waiting] of [...queue.unsaved]) {
    if (queue.items.has(id)) await save(queue.items.get(id), waiting).catch(({ message }) => failed.set(id, message));
  }
  await visit(wanted()).catch(({ message }) => { error = message; });
  giveWay();
  rememberWork();
  queue.error = [...failed].find(([id]) => queue.unsaved.has(id))?.[1] ?? error;
}

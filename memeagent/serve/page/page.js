// Showing one conversation at a time, and passing on to it what the user does.
"use strict";

const FIELDS = ["method", "lang", "context", "question"];
const LINK = /^https?:\/\/\S+$/i;

/** `shown` is in view. `arriving` takes its place unless the server refuses its meme. `known` holds all by id. */
const state = { info: null, shown: null, arriving: null, known: new Map() };

function restored(record) {
  return new Conversation({ draft: inThisTab("drafts")?.[record.id] ?? {}, ...record }, changed);
}

function emptyPage() {
  const { method, lang } = state.shown?.wanted ?? {};
  return restored({ id: 0, isFromStart: true, choices: state.shown && { method, lang } });
}

function showError(error) {
  byId("error").replaceChildren(error ? errorView(error) : "");
  byId("error").hidden = !error;
  if (error) byId("error").scrollIntoView({ block: "nearest" });
}

function drawBar() {
  const { run, status } = state.arriving ?? state.shown;
  byId("bar").hidden = !status;
  byId("stop").hidden = !run;
  byId("status").textContent = status;
  byId("status").classList.toggle("working", Boolean(run));
  drawElapsed();
}

function drawElapsed() {
  const { run } = state.arriving ?? state.shown;
  show("elapsed", run && `${Math.round((Date.now() - run.began) / 1000)} s`);
}

function drawStep(event, place, all) {
  byId("progress").hidden = false;
  byId("steps").append(stepView(event, all.slice(0, place), state.shown.picture));
  if (event.step.box) byId("picture").append(outline(event.step.box, place + 1));
}

function drawFields() {
  const { fields } = state.shown;
  // Setting a value moves the caret, even if it is the same.
  for (const id of FIELDS) if (byId(id).value !== fields[id]) byId(id).value = fields[id];
}

/** The last turn is the answer, unless another is under way. */
function draw() {
  const { id, source, picture, notice, turns, run, allSteps } = state.shown;
  const hits = allSteps.flatMap((step) => step.hits);
  const views = turns.map(({ answer }) => answerView(answer, hits, picture));
  const isAnswered = views.length > 0 && !run;
  byId("picture").replaceChildren(picture ? pictureView(picture, "Your meme") : el("p.soft", source?.name ?? source));
  byId("picture").hidden = byId("actions").hidden = !id;
  byId("drop").hidden = byId("by-link").hidden = byId("welcome").hidden = Boolean(id);
  show("notice", notice);
  byId("answer").replaceChildren(...(isAnswered ? views.pop() : []));
  byId("earlier").replaceChildren(...views.map((view) => el("section.card.stack", view)));
  byId("earlier").hidden = !views.length;
  byId("answer").hidden = byId("more").hidden = !isAnswered;
  byId("steps").replaceChildren();
  byId("progress").hidden = true;
  allSteps.forEach(drawStep);
  drawFields();
  drawBar();
}

function bringUp(conversation) {
  Object.assign(state, { shown: conversation, arriving: null });
  inThisTab("shown", conversation.id);
  if (conversation.id && !conversation.turns.length) conversation.status ||= "Not finished.";
  draw();
  showError(conversation.error);
}

function changed(conversation, what) {
  if (what === "admitted") state.known.set(conversation.id, conversation);
  if (what !== "status" && what !== "step") drawHistory();
  if (what === "refused") {
    if (state.arriving === conversation) state.arriving = null;
    showError(conversation.error);
  } else if (what === "admitted" && conversation === state.arriving) {
    bringUp(conversation);
  } else if (conversation === state.shown) {
    const { id, allSteps, error } = conversation;
    if (what === "admitted") inThisTab("shown", id);
    if (what === "step") drawStep(allSteps.at(-1), allSteps.length - 1, allSteps);
    else if (what !== "status") draw();
    if (what === "ended") showError(error);
    if (what === "answered" && !document.activeElement.matches("#lang, #context")) byId("answer").focus();
  }
  drawBar();
}

function drawHistory() {
  const listed = [...state.known.values()].sort((a, b) => b.id - a.id).slice(0, KEPT);
  byId("show-history").hidden = !listed.length;
  byId("kept").replaceChildren(...listed.map((conversation) => {
    const button = historyView(conversation);
    on(button, "click", () => [bringUp(conversation), byId("history").close()]);
    return el("li", button);
  }));
}

/** Takes in what any tab has stored or cleared. */
async function readHistory() {
  const kept = await conversations();
  for (const [id, conversation] of state.known) {
    if (!conversation.run && conversation !== state.shown && !kept.some((one) => one.id === id)) state.known.delete(id);
  }
  for (const record of kept) {
    const conversation = state.known.get(record.id);
    if (!conversation) state.known.set(record.id, restored(record));
    // A request under way gets the other turns when it stores its own.
    else if (!conversation.run && record.turns.length > conversation.turns.length) {
      Object.assign(conversation, record, { status: "" });
      if (conversation === state.shown) draw();
    }
  }
  drawHistory();
}

async function connect() {
  showError(null); // Now and not later, when it may be about a file that was dropped meanwhile.
  try {
    // In turn, since a second refusal would select the token while it is being typed again.
    const info = await (await call("info")).json();
    const guides = await (await call("guides")).json();
    state.info = info;
    byId("method").replaceChildren(...[...METHOD_NAMES.keys()].filter((method) => info.methods.includes(method)).map((method) => new Option(METHOD_NAMES.get(method), method)));
    byId("lang").placeholder = info.language;
    byId("guide-list").replaceChildren(...guidesView(guides));
    byId("show-guides").disabled = false;
    show("limit", `JPEG, PNG, WebP, GIF or HEIC, up to ${info.max_upload / 1e6} MB`);
    show("setup", setupText(info));
    show("advice", info.advice?.replaceAll("`", ""));
    lock(false);
    drawFields();
    await readHistory();
    const last = state.known.get(inThisTab("shown") ?? Math.max(...state.known.keys()));
    if (last && !state.shown.source && !state.shown.error) bringUp(last);
  } catch (error) {
    showError(error);
  }
}

/** A meme that is given over another starts without that one's post and question. */
function explain(source) {
  if (!source || byId("main").hidden) return;
  const { shown } = state;
  const isAgain = source === shown.source;
  const choices = { ...shown.wanted, ...(shown.source && !isAgain && { context: "" }) };
  const same = [state.arriving, shown].find((one) => one?.isExplaining(source, choices));
  if (same) return same.report("Already working on it, with these choices…");
  const staysInView = !shown.source || (isAgain && !shown.turns.length);
  const conversation = staysInView ? shown : new Conversation({ choices }, changed);
  conversation.source = source;
  state.arriving = staysInView ? null : conversation;
  showError(null);
  conversation.explain(state.info?.max_upload);
}

function followUp() {
  if (state.shown.run) return;
  if (!state.shown.fields.question.trim()) return showError(new Error("Type a question first."));
  showError(null);
  state.shown.followUp();
}

/** Explains the file, or else the link, of a drop or a paste. */
function take(transfer) {
  const text = (transfer.getData("text/uri-list") || transfer.getData("text/plain")).trim();
  if (transfer.files.length > 1) showError(new Error(`Those were ${transfer.files.length} files. Give one meme at a time.`));
  else if (transfer.files.length || LINK.test(text)) explain(transfer.files[0] ?? text);
  else showError(new Error("That was no picture and no link. Copy the picture and paste it here, or save it first."));
}

async function clearHistory() {
  if (!confirm("Delete every meme and answer that this browser has kept? This cannot be undone.")) return;
  for (const conversation of state.known.values()) {
    conversation.run?.abort();
    conversation.run = null; // So that its end stores nothing.
  }
  await forgetAll();
  inThisTab("drafts", {});
  inThisTab("shown", 0);
  location.reload();
}

for (const id of FIELDS) {
  on(byId(id), "input", () => {
    state.shown.setDraft({ ...state.shown.draft, [id]: byId(id).value });
    inThisTab("shown", state.shown.id);
  });
}
on(byId("drop"), "click", () => byId("file").click());
on(byId("another"), "click", () => {
  bringUp(emptyPage());
  byId("link").value = "";
  byId("drop").focus();
});
on(byId("show-guides"), "click", () => byId("guides").showModal());
on(byId("show-history"), "click", () => byId("history").showModal());
on(byId("clear"), "click", clearHistory);
on(byId("ask"), "submit", () => explain(state.shown.source));
on(byId("more"), "submit", followUp);
on(byId("link-form"), "submit", () => {
  const address = byId("link").value.trim();
  if (LINK.test(address)) explain(address);
  else showError(new Error("Give the picture's whole address, which begins with https:// or http://."));
});
// The second click of a double click may land here, if the button has just come under the pointer.
on(byId("stop"), "click", ({ detail }) => detail < 2 && (state.arriving ?? state.shown).run?.abort());
on(byId("file"), "change", ({ target }) => {
  explain(target.files[0]);
  target.value = ""; // Or choosing the same file again would be no change.
});
onUnlock(async () => {
  await connect();
  byId("drop").focus();
});
on(otherTabs, "message", readHistory);
on(document, "dragover", () => document.body.classList.add("dragging"));
on(document, "dragleave", () => document.body.classList.remove("dragging"));
on(document, "drop", ({ dataTransfer }) => {
  document.body.classList.remove("dragging");
  take(dataTransfer);
});
document.addEventListener("paste", (event) => {
  if (!event.clipboardData.files.length && event.target.matches("input, textarea")) return;
  event.preventDefault();
  take(event.clipboardData);
});
state.shown = emptyPage();
drawFields();
setInterval(drawElapsed, 500);
connect();

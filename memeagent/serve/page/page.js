// Taking a meme in, and following its explanation.
"use strict";

/** A conversation has a `source` (a file or a link), its `picture`, and `turns` of steps and an answer. */
const state = { info: null, conversation: null, running: null };

function setStatus(text, working) {
  byId("status").textContent = text;
  byId("status").classList.toggle("working", working);
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

async function connect() {
  show("error", null); // Now and not later, when it may be about a file that was dropped meanwhile.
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
    const [last] = await drawHistory();
    if (last && !state.conversation && !state.running && byId("error").hidden) reopen(last);
  } catch (error) {
    show("error", error.message);
  }
}

function drawPicture({ picture, notice }) {
  byId("picture").replaceChildren(Object.assign(el("img"), { src: picture.url, alt: "Your meme" }));
  byId("picture").hidden = byId("actions").hidden = false;
  byId("drop").hidden = byId("welcome").hidden = true;
  show("notice", notice);
}

function drawStep(event, earlier, picture) {
  byId("progress").hidden = false;
  byId("steps").append(stepView(event, earlier, picture));
  if (event.step.box) byId("picture").append(outline(event.step.box, earlier.length + 1));
}

/** The last turn is the answer, unless another is `pending`. */
function draw(conversation, pending) {
  const { picture, turns } = conversation;
  const hits = turns.flatMap(({ steps }) => steps.flatMap((step) => step.hits));
  const views = turns.map(({ answer }) => answerView(answer, hits, picture));
  drawPicture(conversation);
  byId("answer").replaceChildren(...(pending ? [] : views.pop()));
  byId("earlier").replaceChildren(...views.map((view) => el("section.card.stack", view)));
  byId("earlier").hidden = !views.length;
  byId("answer").hidden = byId("more").hidden = pending;
  byId("steps").replaceChildren();
  byId("progress").hidden = true;
  if (!pending) turns.at(-1).steps.forEach((event, place, all) => drawStep(event, all.slice(0, place), picture));
}

function reopen(conversation) {
  state.running?.abort();
  Object.assign(state, { conversation, running: null });
  byId("context").value = conversation.turns[0].answer.explanation.context;
  byId("bar").hidden = byId("error").hidden = true;
  draw(conversation, false);
}

async function drawHistory() {
  const kept = await conversations();
  byId("show-history").hidden = !kept.length;
  byId("kept").replaceChildren(...kept.map((one) => {
    const button = el("button.hit", Object.assign(el("img"), { src: one.picture.url, alt: "" }),
      el("span", el("span.soft", new Date(one.id).toLocaleString()), el("span.opening", one.turns[0].answer.explanation.explanation)));
    on(button, "click", () => [reopen(one), byId("history").close()]);
    return el("li", button);
  }));
  return kept;
}

/** What is on the page stays there until the server has accepted the new picture. */
async function follow(response, conversation, signal) {
  const steps = [];
  for await (const event of eventsOf(response)) {
    signal.throwIfAborted();
    if (event.event === "accepted") {
      conversation.picture ??= { url: event.picture, width: event.width, height: event.height };
      conversation.notice ??= event.notice;
      state.conversation = conversation;
      draw(conversation, true);
      if (event.waiting) setStatus(`Waiting at place ${event.waiting} in the queue…`, true);
    } else if (event.event === "started") {
      setStatus(event.loading ? "Working. The first search also loads its models…" : "Working…", true);
    } else if (event.event === "step") {
      setStatus("Working…", true);
      drawStep(event, steps, conversation.picture);
      steps.push(event);
    } else if (event.event === "explanation") {
      return { steps, answer: event };
    } else if (event.event === "error") {
      throw Object.assign(new Error(event.error), event);
    }
  }
  throw new Error("The connection was lost before the answer came. Try again.");
}

async function ask(conversation, send) {
  state.running?.abort();
  const run = (state.running = new AbortController());
  const began = Date.now();
  const tick = () => state.running === run && show("elapsed", `${Math.round((Date.now() - began) / 1000)} s`);
  const timer = setInterval(tick, 1000);
  tick();
  byId("error").hidden = true;
  byId("bar").hidden = byId("stop").hidden = false;
  setStatus("Sending the picture…", true);
  try {
    const turn = await follow(await send(run.signal), conversation, run.signal);
    conversation.turns.push(turn);
    await remember(conversation).then(drawHistory);
    run.signal.throwIfAborted();
    setStatus(doneText(turn.answer.explanation), false);
    draw(conversation, false);
    byId("question").value = "";
    if (!document.activeElement.matches("#lang, #context")) byId("answer").focus();
  } catch (error) {
    if (state.running !== run) return;
    setStatus(run.signal.aborted ? "Stopped." : "Not finished.", false);
    if (conversation.turns.length) draw(conversation, false);
    if (run.signal.aborted) return;
    byId("error").replaceChildren(errorView(error));
    byId("error").hidden = false;
    byId("error").scrollIntoView({ block: "nearest" });
  } finally {
    clearInterval(timer);
    if (state.running === run) [state.running, byId("stop").hidden] = [null, true];
  }
}

function explain(source) {
  if (!source || byId("main").hidden) return;
  // The last meme's post says nothing of a new one.
  const last = state.conversation;
  if (source !== last?.source && byId("context").value.trim() === last?.turns[0]?.answer.explanation.context) {
    byId("context").value = "";
  }
  const [method, lang, context] = ["method", "lang", "context"].map((id) => byId(id).value.trim());
  const isLink = typeof source === "string";
  const query = new URLSearchParams({ method: method || "agent", lang, context, url: isLink ? source : "" });
  ask({ id: Date.now(), source, turns: [] }, (signal) => {
    if (source.size > state.info?.max_upload) {
      throw new Error(`${source.name} is over the limit of ${state.info.max_upload / 1e6} MB. Use a smaller copy.`);
    }
    // Without its type, since the server goes by the content and would take a .json for a request.
    return call(`explain/stream?${query}`, { method: "POST", body: isLink ? null : source.slice(), signal });
  });
}

function followUp() {
  const { picture, turns } = state.conversation;
  const body = { picture: picture.url, after: turns.at(-1).answer.explanation, question: byId("question").value };
  const query = new URLSearchParams({ lang: byId("lang").value.trim() });
  ask(state.conversation, (signal) =>
    call(`follow-up/stream?${query}`, { method: "POST", body: JSON.stringify(body), signal }));
}

/** A file, or else a link, from a drop or a paste. */
function sourceIn(transfer) {
  const text = (transfer.getData("text/uri-list") || transfer.getData("text/plain")).trim();
  return transfer.files[0] ?? (/^https?:\/\/\S+$/i.test(text) ? text : null);
}

on(byId("drop"), "click", () => byId("file").click());
on(byId("another"), "click", () => byId("file").click());
on(byId("show-guides"), "click", () => byId("guides").showModal());
on(byId("show-history"), "click", () => byId("history").showModal());
on(byId("clear"), "click", () => forgetAll().then(() => location.reload()));
on(byId("ask"), "submit", () => state.running || explain(state.conversation?.source));
on(byId("more"), "submit", () => state.running || followUp());
// The second click of a double click may land here, if the button has just come under the pointer.
on(byId("stop"), "click", ({ detail }) => detail < 2 && state.running?.abort());
on(byId("file"), "change", ({ target }) => {
  explain(target.files[0]);
  target.value = ""; // Or choosing the same file again would be no change.
});
onUnlock(async () => {
  await connect();
  byId("drop").focus();
});
on(document, "dragover", () => document.body.classList.add("dragging"));
on(document, "dragleave", () => document.body.classList.remove("dragging"));
on(document, "drop", ({ dataTransfer }) => {
  document.body.classList.remove("dragging");
  if (sourceIn(dataTransfer)) explain(sourceIn(dataTransfer));
  else show("error", "That was no picture and no link. Copy the picture and paste it here, or save it first.");
});
document.addEventListener("paste", (event) => {
  const source = sourceIn(event.clipboardData);
  if (!source || (typeof source === "string" && event.target.matches("input, textarea"))) return;
  event.preventDefault();
  explain(source);
});
connect();

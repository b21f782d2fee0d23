// Taking a meme in, and following its explanation.
"use strict";

const state = { info: null, file: null, running: null };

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
  try {
    const [info, guides] = await Promise.all(["info", "guides"].map(async (p) => (await call(p)).json()));
    state.info = info;
    byId("method").replaceChildren(...info.methods.map((method) => new Option(method)));
    byId("lang").placeholder = info.language;
    byId("guide-list").replaceChildren(...guidesView(guides));
    byId("show-guides").disabled = false;
    show("limit", `JPEG, PNG, WebP, GIF or HEIC, up to ${info.max_upload / 1e6} MB`);
    show("setup", setupText(info));
    show("advice", info.advice?.replaceAll("`", ""));
    show("error", null);
    lock(false);
  } catch (error) {
    show("error", error.message);
  }
}

async function follow(response, signal) {
  const steps = [];
  let picture;
  for await (const event of eventsOf(response)) {
    signal.throwIfAborted();
    if (event.event === "accepted") {
      picture = { url: event.picture, width: event.width, height: event.height };
      byId("picture").replaceChildren(Object.assign(el("img"), { src: picture.url, alt: "Your meme" }));
      byId("picture").hidden = false;
      byId("drop").hidden = true;
      if (event.waiting) setStatus(`Waiting at place ${event.waiting} in the queue…`, true);
    } else if (event.event === "started") {
      setStatus("Working…", true);
    } else if (event.event === "step") {
      byId("steps").append(stepView(event, steps, picture));
      steps.push(event);
      if (event.step.box) byId("picture").append(outline(event.step.box, steps.length));
    } else if (event.event === "explanation") {
      return event.explanation;
    } else if (event.event === "error") {
      throw new Error(event.error);
    }
  }
  throw new Error("The connection was lost before the answer came. Try again.");
}

async function explain(file) {
  if (!file || byId("main").hidden) return;
  state.running?.abort();
  const run = new AbortController();
  if (file !== state.file) [byId("picture").hidden, byId("drop").hidden] = [true, false];
  Object.assign(state, { file, running: run });
  for (const id of ["welcome", "answer", "error"]) byId(id).hidden = true;
  byId("actions").hidden = byId("progress").hidden = false;
  byId("steps").replaceChildren();
  byId("again").textContent = "Stop";
  setStatus("Sending the picture…", true);
  try {
    if (file.size > state.info?.max_upload) {
      throw new Error(`${file.name} is over the limit of ${state.info.max_upload / 1e6} MB. Use a smaller copy.`);
    }
    const query = new URLSearchParams({ method: byId("method").value || "agent", lang: byId("lang").value.trim() });
    // Without its type, since the server goes by the content and would take a .json for a request.
    const response = await call(`explain/stream?${query}`, { method: "POST", body: file.slice(), signal: run.signal });
    const answer = await follow(response, run.signal);
    const { calls, prompt_tokens, completion_tokens } = answer.usage;
    const tokens = (prompt_tokens + completion_tokens).toLocaleString("en");
    const tools = answer.steps.length ? "" : " with no tool";
    setStatus(`Done${tools}: ${calls} model call${calls === 1 ? "" : "s"}, ${tokens} tokens.`, false);
    byId("answer").replaceChildren(...answerView(answer));
    byId("answer").hidden = false;
    if (document.activeElement !== byId("lang")) byId("answer").focus();
  } catch (error) {
    if (state.running !== run) return;
    setStatus(run.signal.aborted ? "Stopped." : "Not finished.", false);
    if (run.signal.aborted) return;
    show("error", error.message);
    byId("progress").hidden = !byId("steps").firstChild;
    byId("error").scrollIntoView({ block: "nearest" });
  } finally {
    if (state.running === run) {
      state.running = null;
      byId("again").textContent = "Explain again";
    }
  }
}

on(byId("drop"), "click", () => byId("file").click());
on(byId("another"), "click", () => byId("file").click());
on(byId("show-guides"), "click", () => byId("guides").showModal());
on(byId("ask"), "submit", () => (state.running ? state.running.abort() : explain(state.file)));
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
  if (dataTransfer.files.length) explain(dataTransfer.files[0]);
  else show("error", "That was not a file. Copy the picture and paste it here, or save it first.");
});
document.addEventListener("paste", (event) => {
  if (!event.clipboardData.files.length) return;
  event.preventDefault();
  explain(event.clipboardData.files[0]);
});
connect();

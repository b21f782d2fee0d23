// One meme with its answers, what is typed about it, and its request under way.
"use strict";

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

const inputError = (message) => Object.assign(new Error(message), { kind: "input" });

async function bytesOf(file, limit) {
  if (file.size > limit) throw inputError(`The file is over the limit of ${limit / 1e6} MB. Use a smaller copy.`);
  return file.arrayBuffer().catch(() => {
    throw inputError("This is a folder, or a file that can no longer be read. Choose one picture.");
  });
}

class Conversation {
  /** 0 until it has a meme that the server has not refused. */
  id = 0;
  /** Whether it began as the empty page, and not as a meme given over another one. */
  isFromStart = false;
  /** A file or a link. */
  source = null;
  picture = null;
  notice = null;
  /** The `method`, `lang` and `context` of the latest request. */
  choices = null;
  /** The steps and the answer of each finished request. */
  turns = [];
  /** The fields that were changed and not yet sent. */
  draft = {};
  /** The request under way. */
  run = null;
  /** The steps of a request that has not ended in an answer. */
  steps = [];
  status = "";
  error = null;

  /** `changed` is called with the conversation and `admitted`, `refused`, `status`, `step`, `answered` or `ended`. */
  constructor(record, changed) {
    Object.assign(this, record);
    this.tell = (what) => changed(this, what);
  }

  /** What the page's fields hold for this conversation. */
  get fields() {
    const { method = "agent", context = "" } = this.turns[0]?.answer.explanation ?? {};
    return { method, context, lang: "", question: "", ...this.choices, ...this.draft };
  }

  get wanted() {
    const { method, lang, context } = this.fields;
    return { method, lang: lang.trim(), context: context.trim() };
  }

  get allSteps() {
    return [...this.turns.flatMap(({ steps }) => steps), ...this.steps];
  }

  /** Whether this meme is being explained with these choices at the moment. */
  isExplaining(source, choices) {
    return this.run && !this.turns.length && source === this.source && JSON.stringify(choices) === JSON.stringify(this.choices);
  }

  setDraft(draft) {
    this.draft = draft;
    inThisTab("drafts", { ...inThisTab("drafts"), [this.id]: draft });
  }

  report(status, what = "status") {
    this.status = status;
    this.tell(what);
  }

  explain(limit) {
    const isLink = typeof this.source === "string";
    const query = new URLSearchParams({ ...this.wanted, url: isLink ? this.source : "" });
    return this.#ask(async (signal) =>
      call(`explain/stream?${query}`, { method: "POST", body: isLink ? null : await bytesOf(this.source, limit), signal }));
  }

  followUp() {
    const { context, ...query } = this.wanted;
    const after = this.turns.at(-1).answer.explanation;
    const body = JSON.stringify({ picture: this.picture.url, after, question: this.fields.question, context });
    return this.#ask((signal) => call(`follow-up/stream?${new URLSearchParams(query)}`, { method: "POST", body, signal }));
  }

  async #ask(send) {
    this.run?.abort();
    const run = Object.assign(new AbortController(), { began: Date.now() });
    const sent = this.fields;
    Object.assign(this, { run, choices: this.wanted, steps: [], error: null });
    this.report("Sending the picture…");
    try {
      const turn = await this.#follow(await send(run.signal), run.signal);
      const turns = await remember(this, turn);
      this.turns = turns ?? [...this.turns, turn];
      if (this.run !== run) return;
      Object.assign(this, { run: null, steps: [] });
      this.setDraft(Object.fromEntries(Object.entries(this.draft).filter(([name, value]) => value !== sent[name])));
      this.report(doneText(turn.answer.explanation) + (turns ? "" : " This browser did not keep it in History."), "answered");
    } catch (error) {
      if (this.run !== run) return;
      Object.assign(this, { run: null, error: run.signal.aborted ? null : error });
      if (!this.id && this.error?.kind === "input") {
        // The message may stand beside another meme, so it names this one.
        this.error = inputError(`${this.source.name ?? this.source}: ${error.message}`);
        this.source = null;
        return this.report("", "refused");
      }
      this.#admit();
      this.report(run.signal.aborted ? "Stopped." : "Not finished.", "ended");
    }
  }

  /** Gives the conversation its place in the history. What was typed before it had a meme goes with it. */
  #admit() {
    if (!this.id) {
      if (this.isFromStart) inThisTab("drafts", { ...inThisTab("drafts"), 0: {} });
      this.id = Date.now();
      this.setDraft(this.draft);
    }
    if (!this.turns.length) remember(this);
    this.tell("admitted");
  }

  async #follow(response, signal) {
    for await (const event of eventsOf(response)) {
      signal.throwIfAborted();
      if (event.event === "accepted") {
        this.picture ??= { url: event.picture, width: event.width, height: event.height };
        this.notice ??= event.notice;
        this.#admit();
        if (event.waiting) this.report(`Waiting at place ${event.waiting} in the queue…`);
      } else if (event.event === "started") {
        this.report(event.loading ? "Working. The first search also loads its models…" : "Working…");
      } else if (event.event === "step") {
        const earlier = this.allSteps;
        this.steps.push(event);
        this.report(`Step ${earlier.length + 1}: ${stepTitle(event.step, earlier).join(" ").trim()}. Working…`, "step");
      } else if (event.event === "explanation") {
        return { steps: this.steps, answer: event };
      } else if (event.event === "error") {
        throw Object.assign(new Error(event.error), event);
      }
    }
    throw new Error("The connection was lost before the answer came. Try again.");
  }
}

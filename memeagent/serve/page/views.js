// From the API's messages to elements.
"use strict";

const TOOL_NAMES = new Map([
  ["text_search", "Searched for"],
  ["image_search", "Looked for similar pictures"],
  ["crop", "Looked closer"],
]);

const METHOD_NAMES = new Map([
  ["agent", "Research it (best)"],
  ["direct", "Just look (quickest)"],
  ["rag", "Search once, then answer"],
  ["qrc", "Look up the background first"],
  ["background", "Recall the background first"],
]);
const TROUBLES = new Map([
  ["outage", "The model is not answering. Nothing is wrong with your meme: try again in a minute."],
  ["refused", "The model declined to explain this meme."],
  ["unreadable", "The model's answer could not be read. Trying again often helps."],
  ["failed", "The model could not do this. If it happens again, tell whoever runs this server."],
]);

function matchText({ match, confident }) {
  return match && (match === "copy" ? "A copy" : confident ? "A look-alike" : "Only a weak lead");
}

function matchTag(hit) {
  return hit.match && el(hit.match === "copy" ? "span.tag.good" : "span.tag.warn", matchText(hit));
}

/** `picture` is given where the part of the meme that matched should stand beside the result's own. */
function hitView(hit, picture, number) {
  const thumbnail = hit.thumbnail && Object.assign(el("img"), { src: hit.thumbnail, alt: `The picture of ${hit.title}` });
  const part = picture && hit.match && cutout(picture, hit.box ?? [0, 0, 1, 1], 72);
  const title = el("p.row", number && el("span.soft", `[${number}]`), el("b", link(hit.title || hit.id, hit.url)),
    matchTag(hit), el("span.soft", [hit.origin, hit.licence].filter(Boolean).join(", ")));
  const quote = hit.quote && Object.assign(el("blockquote.text", hit.quote), { dir: "auto" });
  // The passage is its own summary: two lines of it, and all of it once opened.
  const passage = hit.text && el("details", el("summary.soft", hit.text));
  return Object.assign(el("li.hit", part, thumbnail, el("div", title, quote, passage)), { tabIndex: -1 });
}

function errorView({ kind, message }) {
  if (!TROUBLES.has(kind)) return message;
  return el("div", el("p", TROUBLES.get(kind)), el("details", el("summary", "Details"), message));
}

function doneText({ steps, usage: { calls, prompt_tokens, completion_tokens } }) {
  const tokens = (prompt_tokens + completion_tokens).toLocaleString("en");
  return `Done${steps.length ? "" : " with no tool"}: ${calls} model call${calls === 1 ? "" : "s"}, ${tokens} tokens.`;
}

/** `earlier` holds the events of the steps before this one. */
function stepView({ step, thought, failed, hits }, earlier, picture) {
  const { query, id, description, panel, image } = step.arguments;
  const cut = earlier.findIndex((e) => e.step.box && e.step.result.includes(`${image}.`));
  const words = query || id || description;
  const subject = words ? `“${words}”` : panel ? `at panel ${panel}` : cut >= 0 && `to crop ${cut + 1}`;
  const body = el(
    "div.stack",
    el("p", el("b", TOOL_NAMES.get(step.tool) ?? step.tool), " ", el("span.query", subject)),
    thought !== earlier.at(-1)?.thought && thought && el("p.soft.text", el("i", thought)),
    step.box && cutout(picture, step.box, 96),
    hits.length > 0 && el("ul.plain", hits.map((hit) => hitView(hit))),
    !step.box && hits.length === 0 && el(failed ? "p.notice.bad.text" : "p.soft.text", step.result),
  );
  return el("li.step", el(step.box ? "span.number.crop" : "span.number", earlier.length + 1), body);
}

/** The server's tree as elements, with each `[id]` of a source turned into a way to that source. */
function richText(nodes, cite) {
  return nodes.map((node) => {
    if (typeof node === "string") return node.split(/(\[[^[\]\n]+\])/).map(cite);
    const inside = richText(node.children, cite);
    return node.url ? link(inside, node.url) : el(node.tag, inside);
  });
}

/** The one-sentence point, unless the explanation already opens with it. */
function pointOf({ summary, explanation }) {
  return summary && !explanation.startsWith(summary) ? summary : "";
}

function copyButton(answer) {
  const { explanation, translation, background, sources } = answer;
  const numbered = (text) => sources.reduce((done, { id }, n) => done.replaceAll(`[${id}]`, `[${n + 1}]`), text);
  const listed = sources.map((source, n) => {
    const caution = source.match === "similar" && `(${matchText(source).toLowerCase()})`;
    const support = source.quote ? `“${source.quote}”` : "(consulted, with no quote)";
    return [`[${n + 1}]`, source.title, source.url, caution, support].filter(Boolean).join(" ");
  });
  const parts = [pointOf(answer), numbered(explanation), translation && `Translation: ${translation}`, ...background.map(numbered)];
  const text = [...parts, listed.join("\n")].filter(Boolean).join("\n\n");
  const button = el("button.copy", "Copy");
  on(button, "click", async () => {
    // Browsers keep the clipboard from a page that came over plain HTTP from another machine.
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    if (copied) button.textContent = "Copied";
    else prompt("Copy the answer:", text);
  });
  return button;
}

/** `hits` are the steps' results, which have the pictures. */
function answerView({ explanation: answer, rendered: [text, ...background] }, hits, picture) {
  const { question, translation, entities, unidentified, sources } = answer;
  const list = (title, kind, items) => items.length > 0 && el("div", el("h3.label", title), el(kind, items));
  const views = sources.map((source, place) => {
    const { thumbnail, box } = hits.find(({ id, match }) => id === source.id && match === source.match) ?? {};
    return hitView({ ...source, thumbnail, box }, picture, place + 1);
  });
  const cite = (piece) => {
    const place = sources.findIndex(({ id }) => piece === `[${id}]`);
    if (place < 0) return piece;
    const citation = Object.assign(el("a", `[${place + 1}]`), { href: "#", title: sources[place].title });
    on(citation, "click", () => views[place].focus());
    return el("sup", citation);
  };
  return [
    el("div.row.heading", question ? el("h2.text", question) : el("h2.label", "Explanation"), copyButton(answer)),
    pointOf(answer) && Object.assign(el("p.point.text", pointOf(answer)), { dir: "auto" }),
    Object.assign(el("div.explanation.text", richText(text, cite)), { dir: "auto" }),
    list("Translation", "div.text", translation ? [translation] : []),
    list("Who and what", "ul.plain.row", entities.map((entity) => el("li.entity.text", entity))),
    list("Background", "ul.rules.background", background.map((line) => el("li.text", richText(line, cite)))),
    list("Sources", "ol.plain.sources", views.filter((_, place) => sources[place].cited)),
    list("Consulted, with no quote", "ol.plain.sources", views.filter((_, place) => !sources[place].cited)),
    !sources.some(({ cited }) => cited) && el("p.soft", "No source backs this answer. It rests on the model alone."),
    list("Not identified", "ul.rules", unidentified.map((line) => el("li.text", line))),
  ].filter(Boolean);
}

function guidesView({ shared, tools }) {
  const named = [["Shared guide", shared], ...Object.entries(tools).map(([t, g]) => [`Guide to ${t}`, g])];
  return named.flatMap(([title, sections]) => [
    el("h3", title),
    ...Object.entries(sections)
      .filter(([, rules]) => rules.length)
      .flatMap(([name, rules]) => [el("h4.label", name), el("ul.rules", rules.map((r) => el("li.text", r)))]),
  ]);
}

function setupText({ model, library, web, uploads_pictures }) {
  const places = [...(library ? ["the library"] : []), ...web];
  const searches = places.length ? `Searches go to ${places.join(" and ")}.` : "There is nothing to search.";
  return `Model: ${model}. ${searches}${uploads_pictures ? " Pictures may be sent to search services." : ""}`;
}

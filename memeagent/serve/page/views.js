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
const UNSOURCED = "No source backs this answer. It rests on the model alone.";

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

function pictureView({ url }, alt) {
  return Object.assign(el("img"), { src: url, alt });
}

/** What a step did, and to what. `earlier` holds the events of the steps before it. */
function stepTitle({ tool, arguments: { query, id, description, panel, image } }, earlier) {
  const cut = earlier.findLastIndex((e) => e.step.box && e.step.result.includes(`${image}.`));
  const words = query || id || description;
  const subject = words ? `“${words}”` : panel ? `at panel ${panel}` : cut >= 0 ? `to crop ${cut + 1}` : "";
  return [TOOL_NAMES.get(tool) ?? tool, subject];
}

function stepView({ step, thought, failed, hits }, earlier, picture) {
  const [action, subject] = stepTitle(step, earlier);
  const body = el(
    "div.stack",
    el("p", el("b", action), " ", el("span.query", subject)),
    thought !== earlier.at(-1)?.thought && thought && el("p.soft.text", el("i", thought)),
    step.box && cutout(picture, step.box, 96),
    hits.length > 0 && el("ul.plain", hits.map((hit) => hitView(hit))),
    !step.box && hits.length === 0 && el(failed ? "p.notice.bad.text" : "p.soft.text", step.result),
  );
  return el("li.step", el(step.box ? "span.number.crop" : "span.number", earlier.length + 1), body);
}

/** A text in pieces, in which each source that stands in brackets has become `cite(its place)`. */
function withCitations(text, sources, cite) {
  const placeOf = (name) => sources.findIndex(({ id }) => id === name.trim());
  return text.split(/([[【［][^[\]【】［］\n]+[\]】］])/).flatMap((piece, index) => {
    if (index % 2 === 0) return piece;
    const inside = piece.slice(1, -1);
    const names = placeOf(inside) >= 0 ? [inside] : inside.split(/[,;，；、]/);
    if (names.every((name) => placeOf(name) < 0)) return piece;
    return names.map((name) => (placeOf(name) < 0 ? `[${name.trim()}]` : cite(placeOf(name))));
  });
}

/** The server's tree as elements. `cited` turns a text into pieces. */
function richText(nodes, cited) {
  return nodes.map((node) => {
    if (typeof node === "string") return cited(node);
    const inside = richText(node.children, cited);
    if (node.url) return link(inside, node.url);
    return Object.assign(el(node.tag, inside), node.start != null && { start: node.start });
  });
}

/** A tree for each line of an answer's field. A stored answer may have none, and is then shown as written. */
function linesOf({ explanation, rendered_lines }, field) {
  return rendered_lines?.[field] ?? [explanation[field] ?? []].flat().map((line) => [line]);
}

/** The one-sentence point, unless the explanation already opens with it. */
function pointOf({ summary, explanation }) {
  return summary && !explanation.startsWith(summary) ? summary : "";
}

function copyButton(answer) {
  const { explanation, translation, background, unidentified, sources } = answer;
  const numbered = (text) => withCitations(text, sources, (place) => `[${place + 1}]`).join("");
  const listed = sources.map((source, n) => {
    const caution = source.match === "similar" && `(${matchText(source).toLowerCase()})`;
    const support = source.quote ? `“${source.quote}”` : !source.cited && "(consulted, with no quote)";
    return [`[${n + 1}]`, source.title, source.url, caution, support].filter(Boolean).join(" ");
  });
  const parts = [pointOf(answer), explanation, translation && `Translation: ${translation}`, ...background].filter(Boolean);
  const cautions = [
    unidentified.length > 0 && `Not identified: ${unidentified.join("; ")}`,
    !sources.some(({ cited }) => cited) && UNSOURCED,
  ];
  const text = [...parts.map(numbered), ...cautions, listed.join("\n")].filter(Boolean).join("\n\n");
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
function answerView(event, hits, picture) {
  const { explanation: answer, rendered: [text, ...background] } = event;
  const { question, translation, sources } = answer;
  const list = (title, kind, items) => items.length > 0 && el("div", el("h3.label", title), el(kind, items));
  const views = sources.map((source, place) => {
    const { thumbnail, box } = hits.find(({ id, match }) => id === source.id && match === source.match) ?? {};
    return hitView({ ...source, thumbnail, box }, picture, place + 1);
  });
  const cite = (place) => {
    const citation = Object.assign(el("a", `[${place + 1}]`), { href: "#", title: sources[place].title });
    on(citation, "click", () => views[place].focus());
    return el("sup", citation);
  };
  const rich = (nodes) => richText(nodes, (words) => withCitations(words, sources, cite));
  const lines = (field, kind) => linesOf(event, field).map((line) => el(kind, rich(line)));
  return [
    el("div.row.heading", question ? el("h2.text", question) : el("h2.label", "Explanation"), copyButton(answer)),
    pointOf(answer) && Object.assign(lines("summary", "p.point.text")[0], { dir: "auto" }),
    Object.assign(el("div.explanation.text", rich(text)), { dir: "auto" }),
    list("Translation", "div.text", translation ? [translation] : []),
    list("Who and what", "ul.plain.row", lines("entities", "li.entity.text")),
    list("Background", "ul.rules.background", background.map((line) => el("li.text", rich(line)))),
    list("Sources", "ol.plain.sources", views.filter((_, place) => sources[place].cited)),
    list("Consulted, with no quote", "ol.plain.sources", views.filter((_, place) => !sources[place].cited)),
    !sources.some(({ cited }) => cited) && el("p.soft", UNSOURCED),
    list("Not identified", "ul.rules", lines("unidentified", "li.text")),
  ].filter(Boolean);
}

/** The words of the server's tree, without their formatting. */
function wordsOf(nodes) {
  const ending = ({ tag }) => (["p", "li", "h3"].includes(tag) ? " " : "");
  return nodes.map((node) => (typeof node === "string" ? node : wordsOf(node.children) + ending(node))).join("");
}

function historyView({ id, picture, run, turns: [first] }) {
  let opening = run ? "Working…" : "Not finished.";
  if (first) {
    const { explanation: { summary, sources }, rendered } = first.answer;
    const words = wordsOf(summary ? linesOf(first.answer, "summary")[0] : rendered[0]);
    opening = withCitations(words, sources, (place) => `[${place + 1}]`);
  }
  return el("button.hit", picture && pictureView(picture, ""),
    el("span", el("span.soft", new Date(id).toLocaleString()), el("span.opening", opening)));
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

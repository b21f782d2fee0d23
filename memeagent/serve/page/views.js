// From the API's messages to elements.
"use strict";

const TOOL_NAMES = new Map([
  ["text_search", "Searched for"],
  ["image_search", "Looked for similar pictures"],
  ["crop", "Looked closer"],
]);

function originOf({ origin, region, match }) {
  const how = match === "similar" ? "only looks like" : "matches";
  return el("span.soft", match ? `${origin}, ${how} ${region ?? "the picture"}` : origin);
}

function hitView(hit) {
  const thumbnail = hit.thumbnail && Object.assign(el("img"), { src: hit.thumbnail, alt: "" });
  const title = el("p.row", el("b", link(hit.title || hit.id, hit.url)), originOf(hit));
  // The passage is its own summary: two lines of it, and all of it once opened.
  const passage = hit.text && el("details", el("summary.soft", hit.text));
  return el("li.hit", thumbnail, el("div", title, passage));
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
    hits.length > 0 && el("ul.plain", hits.map(hitView)),
    !step.box && hits.length === 0 && el(failed ? "p.notice.bad.text" : "p.soft.text", step.result),
  );
  return el("li.step", el(step.box ? "span.number.crop" : "span.number", earlier.length + 1), body);
}

/** The text with each `[id]` of a source turned into that source's number. */
function withCitations(text, sources) {
  return text.split(/(\[[^[\]\n]+\])/).map((piece) => {
    const index = sources.findIndex((source) => piece === `[${source.id}]`);
    return index < 0 ? piece : el("sup", link(`[${index + 1}]`, sources[index].url));
  });
}

function answerView({ explanation, entities, background, unidentified, sources }) {
  const list = (title, kind, items) => items.length > 0 && el("div", el("h3.label", title), el(kind, items));
  const source = (hit, index) =>
    el("li.row", el("span.soft", `[${index + 1}]`), link(hit.title || hit.id, hit.url), originOf(hit));
  const text = el("p.explanation.text", withCitations(explanation, sources));
  text.dir = "auto";
  return [
    el("h2.label", "Explanation"),
    text,
    list("Who and what", "ul.plain.row", entities.map((entity) => el("li.entity.text", entity))),
    list("Background", "ul.rules", background.map((line) => el("li.text", line))),
    list(sources[0]?.cited ? "Sources" : "Sources consulted", "ol.plain.sources", sources.map(source)),
    sources.length === 0 && el("p.soft", "No source backs this answer. It rests on the model alone."),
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

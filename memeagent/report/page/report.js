// Draws a group when it is first opened, follows links into closed groups, and filters the list.
const data = JSON.parse(byId("data").textContent);
const examples = new Map(data.examples.map((example) => [example.id, example]));
const groups = [...document.querySelectorAll(".group")];

const part = (title, ...content) => el("div", el("h4.label", title), content);
const framed = (picture, ...boxes) =>
  el("div.framed", Object.assign(el("img"), { src: picture.url, alt: "The task's picture" }), boxes);

function highlighted(text, quotes) {
  const spans = quotes.map((quote) => [text.indexOf(quote), text.indexOf(quote) + quote.length]);
  const pieces = [];
  let done = 0;
  for (const [start, end] of spans.sort((a, b) => a[0] - b[0])) {
    if (end <= done) continue;
    pieces.push(text.slice(done, start), el("mark", text.slice(Math.max(done, start), end)));
    done = end;
  }
  return [...pieces, text.slice(done)];
}

function drawStep(step, number, attempt, id, picture) {
  const quotes = attempt.claims.filter((c) => c.observation === number && c.found);
  const sameRound = attempt.steps[number - 2]?.round === step.round;
  const result = el("p.result.text", highlighted(data.results[step.result], quotes.map((c) => c.found)));
  const body = el(
    "div.stack",
    step.thought && !sameRound && el("p.soft.text", el("i", step.thought)),
    el("p.row", el("b", step.tool), el("code", JSON.stringify(step.arguments)),
      step.failed && el("span.tag.bad", "failed")),
    step.guessed && el("p.notice.warn.guess",
      `A guess: only the reference could have supplied ${step.guessed.join(", ")}.`),
    step.box && picture && cutout(picture, step.box, 140),
    result,
    step.links.length > 0 && el("p.row.soft", step.links.map(([title, url]) => link(title, url))),
  );
  const node = el("li.step", el(step.box ? "span.number.crop" : "span.number", number), body);
  return Object.assign(node, { id: `${id}-s${number}` });
}

function drawClaim(claim, id) {
  const kinds = { outside: "outside fact", visible: "visible", interpretation: "interpretation" };
  let evidence = null;
  if (claim.cited) {
    evidence = el("a", `Step ${claim.observation}`);
    evidence.href = `#${id}-s${claim.observation}`;
  } else if (claim.kind === "outside" || (claim.kind === "visible" && claim.observation)) {
    evidence = el("span.tag.bad", "cites no executed step");
  }
  const invented = claim.kind === "outside" && claim.cited && !claim.found;
  return el(
    "li.claim",
    el("p.row", el("span.text", claim.text), el("span.tag", kinds[claim.kind]), evidence,
      invented && el("span.tag.bad", "quote not found"),
      claim.rejected && el("span.tag.bad.rejected", "rejected")),
    claim.quote && el("blockquote.text", claim.quote),
  );
}

function drawAttempt(attempt, title, id, picture) {
  const { steps = [], claims = [], objections = [], scores = [] } = attempt;
  const [built, scored] = ["accepted" in attempt, "total" in attempt];
  const boxes = steps.flatMap((step, index) => (step.box ? [outline(step.box, index + 1)] : []));
  const summary = el(
    "summary",
    title,
    built && attempt.failure ? el("span.tag.bad", "failed") :
      el(`span.tag.${scored ? (attempt.passed ? "good" : "bad") : "plain"}`, attempt.total ?? "unscored"),
    built && el(`span.tag.${attempt.accepted ? "good" : "bad"}`,
      attempt.accepted ? "verified" : attempt.verified ? "partly verified" : "not learned from"),
    attempt.read && el("span.tag.plain.read", "read by the curator"),
  );
  const body = el(
    "div.stack",
    attempt.failure && el("p.notice.warn.text",
      `${built ? `The build failed${attempt.role ? ` at the ${attempt.role}` : ""}.` : "Unscored, which is not a zero."} ${attempt.failure}`),
    picture && boxes.length > 0 && framed(picture, boxes),
    steps.length > 0 &&
      el("ol.steps", steps.map((step, index) => drawStep(step, index + 1, attempt, id, picture))),
    attempt.answer && part("Answer", el("p.text", attempt.answer)),
    claims.length > 0 && part("Claims", el("ul.rules", claims.map((claim) => drawClaim(claim, id)))),
    scored && part("Verdict",
      el("p.row", scores.map(([name, score]) => el("span.tag", `${name} ${score}`))),
      el("p.soft.text", attempt.feedback)),
    objections.map((faults, index) =>
      part(`Objections to draft ${index + 1}`, el("ul.rules", faults.map((f) => el("li.text", f))))),
  );
  return el("details.attempt", summary, body);
}

function drawGroup(node) {
  if (node.querySelector(".opened")) return;
  const { example, attempts, build, followed, diagnosis, sides } = data.groups[node.id];
  const { pictures = [], task, words, reference } = examples.get(example) ?? {};
  const about = el(
    "div.stack",
    pictures.map((p) => (p ? framed(p) : el("p.notice", "An attachment that this page cannot show."))),
    task && part("Task", el("p.text", task)),
    words && part("Its words", el("p.text", words)),
    reference && part("Reference", el("p.text", reference)),
    diagnosis && part(`The evidence was ${diagnosis.cause}`,
      el("p.text", diagnosis.failure ?? diagnosis.reason),
      el("ul.rules", diagnosis.quotes.map((quote) => el("li.text", quote)))),
  );
  const drawn = attempts.map((attempt, index) =>
    drawAttempt(attempt, sides[index] ?? `Rollout ${index + 1}`, `${node.id}-r${index + 1}`, pictures[0]));
  if (followed) drawn.unshift(drawAttempt(followed, "The agent, from the built steps", `${node.id}-followed`, pictures[0]));
  if (build) drawn.unshift(drawAttempt(build, "Built trace", `${node.id}-built`, pictures[0]));
  for (const attempt of drawn.slice(0, sides.length || 1)) attempt.open = true;
  const paired = sides.length > 1;
  node.append(el(paired ? "div.opened.paired" : "div.opened", about, paired ? drawn : el("div.stack", drawn)));
}

function filter() {
  const [words, tag] = [byId("find").value.trim().toLowerCase(), byId("only").value];
  for (const node of groups) {
    const named = data.groups[node.id].example.toLowerCase().includes(words);
    node.hidden = !named || (tag !== "" && !node.dataset.tags.split(" ").includes(tag));
  }
  for (const section of document.querySelectorAll(".section")) {
    section.hidden = !section.querySelector(".group:not([hidden])");
    if (words || tag) section.open = true;
  }
  byId("shown").textContent = `${groups.filter((node) => !node.hidden).length} of ${groups.length}`;
}

function reveal(hash) {
  const group = byId(hash.match(/^#(e\d+-[gv]\d+|[mt]\d+)/)?.[1] ?? "");
  if (!group) return;
  if (group.hidden) {
    byId("find").value = byId("only").value = "";
    filter();
  }
  drawGroup(group);
  const target = byId(hash.slice(1)) ?? group;
  for (let node = target; node; node = node.parentElement) {
    if (node.tagName === "DETAILS") node.open = true;
  }
  const [result, mark] = [target.querySelector(".result"), target.querySelector("mark")];
  if (target !== group && mark) result.scrollTop = mark.offsetTop - result.offsetTop - 24;
  target.scrollIntoView();
}

if (groups.length) {
  for (const node of groups) node.addEventListener("toggle", () => drawGroup(node));
  byId("find").addEventListener("input", filter);
  byId("only").addEventListener("change", filter);
  // A second click on the same link changes no hash, but must open its group again.
  // On a first click nothing may scroll yet, or Back would return to the trace.
  addEventListener("click", ({ target }) => {
    if (target.closest("a[href^='#']")?.hash === location.hash) reveal(location.hash);
  });
  addEventListener("hashchange", () => reveal(location.hash));
  filter();
  reveal(location.hash);
}

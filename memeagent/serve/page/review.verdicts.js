// What is particular to reviewing the verdicts of `detect`.
"use strict";

KINDS.verdicts = (() => {
  const wording = (label) => (label ? queue.listing.adjective : `not ${queue.listing.adjective}`);
  const outcome = (item) =>
    item.label === null ? "Decided" : decisionOn(item).label === item.label ? "Agreed" : "Corrected";
  const isCorrected = (item) => decisionOn(item) && outcome(item) === "Corrected";

  function tag({ label, status, score }) {
    if (label === null) return el("span.tag.warn", status === "failed" ? "detect failed" : status);
    return el(`span.tag.${label ? "bad" : "good"}`, wording(label), score !== null && ` ${score.toFixed(2)}`);
  }

  return {
    choice: "label",
    text: "note",
    blurs: true,
    keys: { enlarge: "e", write: "/" },
    unsavedText: "This note is not saved yet. Enter saves it.",
    filters: {
      Corrected: isCorrected,
      Flagged: (item) => item.label === 1,
      "Not flagged": (item) => item.label === 0,
      "No verdict": (item) => item.label === null,
      "With a note": (item) => textOn(item),
    },
    choices({ label }) {
      if (label === null) return [["y", `Yes: ${wording(1)}`, 1], ["n", `No: ${wording(0)}`, 0]];
      return [["a", "Agree", label], ["c", `Change to ${wording(1 - label)}`, 1 - label]];
    },
    obstacle: () => "",
    tally: (saved) => `${saved.filter(isCorrected).length} corrected`,
    tags: (item) => [decisionOn(item) && el("span.tag", outcome(item)), tag(item)],
    heading: (item) => [tag(item), decisionOn(item) && el("span.tag", `${outcome(item)}: ${wording(decisionOn(item).label)}`)],
    details: (item) => [
      savedText(item) !== textOn(item) && quoted("The saved note", savedText(item)),
      el("p.text", item.reason), quoted("Rule", item.rule),
    ],
    background() {
      const policy = queue.listing.policy || "It was not recorded. Run the same detect command again.";
      return [el("details", el("summary", "The policy"), Object.assign(el("p.text", policy), { id: "policy" }))];
    },
  };
})();

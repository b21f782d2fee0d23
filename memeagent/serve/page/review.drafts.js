// What is particular to reviewing the explanations of `explain` as drafts of references.
"use strict";

KINDS.drafts = (() => {
  const isRejected = (item) => decisionOn(item)?.accepted === false;
  const isAccepted = (item) => decisionOn(item)?.accepted === true;
  const isEdited = (item) => isAccepted(item) && (queue.unsaved.has(item.id) ? savedText(item) !== item.draft : item.edited);

  function tags(item) {
    if (isRejected(item)) return [el("span.tag.bad", "Rejected")];
    if (isAccepted(item)) return [el("span.tag.good", isEdited(item) ? "Edited" : "Accepted")];
    return [item.status === "failed" && el("span.tag.warn", "explain failed")];
  }

  const titled = (title, kind, children) => children.length > 0 && el("div", el("h3.label", title), el(kind, children));

  return {
    choice: "accepted",
    text: "reference",
    blurs: false,
    keys: { enlarge: "z", write: "e" },
    unsavedText: "This edit is not saved yet.",
    filters: {
      Accepted: isAccepted,
      Edited: isEdited,
      Rejected: isRejected,
      "No source": (item) => item.draft && !item.sources.length,
      "No draft": (item) => !item.draft,
    },
    choices: () => [["a", "Accept", true], ["x", "Reject", false]],
    /** Why this choice cannot be made now, if it cannot. `picture` is `loading`, `shown` or `gone`. */
    obstacle(item, accepted, picture) {
      if (picture === "loading") return "The picture is still loading.";
      if (!accepted) return "";
      if (picture === "gone" && !isAccepted(item)) return "A reference needs its picture. Put it back, or reject this draft.";
      return textOn(item).trim() ? "" : "There is nothing to accept. Write a reference, or reject this meme.";
    },
    tally(saved) {
      const count = (test) => saved.filter(test).length;
      return `${count(isEdited)} edited, ${count(isRejected)} rejected`;
    },
    tags,
    heading: (item) => [...tags(item), item.draft && textOn(item) !== item.draft && el("button.restore", "Restore the draft")],
    details: (item) => [
      item.status === "failed" && el("p.text", `${item.reason} Run the same explain command again, and its draft appears here. Or write the reference yourself.`),
    ],
    background: ({ draft, sources, entities, unidentified, translation }) => [
      unidentified.length > 0 && el("p.notice.warn.text", `The model did not identify: ${unidentified.join("; ")}`),
      titled("Sources", "ul.plain.sources", sources.map((source) => hitView(source))),
      draft && !sources.length && el("p.soft", "No source backs this draft. It rests on the model alone."),
      titled("Who and what", "ul.plain.row", entities.map((entity) => el("li.entity.text", entity))),
      quoted("Translation", translation),
    ],
  };
})();

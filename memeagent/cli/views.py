"""Results as a person reads them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from guides.format import diff, from_files
from guides.run.folder import read_history
from guides.run.history import History
from guides.run.loop import Learned
from memeagent.agent.answers import Explanation, Source
from memeagent.cli.terminal import note, print_diff, print_table, say
from memeagent.evaluation.gain import conclusion, read_gain
from memeagent.report.figures import money
from tracebuilder.runtime.prompts import clip, to_json
from tracebuilder.traces import Step

if TYPE_CHECKING:
    from memeagent.detection.detector import Detection

PROXY = "similarity proxy, not a judge's verdict"
_FATES = {
    "kept": "kept",
    "gate": "lost at the gate",
    "pending": "not yet validated",
    "race": "lost their race",
    "strangers": "named strangers",
    "pinned": "against a pinned rule",
    "leak": "refused as leaks",
    "budget": "over the size budget",
    "duplicate": "duplicates",
    "no change": "no change",
    "failed": "unreadable",
}
_ORIGINS = {
    "start": "A starting rule.",
    "person": "Written or changed since the run.",
    "learned": "Learned in epoch {epoch}: {reason}",
}


def print_step(with_name: bool, image: str, step: Step) -> None:
    given = ", ".join(to_json(value) for value in step.arguments.values() if value)
    titles = [hit["title"] for hit in step.data.get("hits", ())]
    found = "; ".join(titles) or step.result.split("\n")[0].split(": ")[-1 if step.failed else 0]
    name = f"{Path(image).name}: " if with_name else ""
    note(f"{name}{step.tool}({clip(given, 70)}) → {clip(found, 100)}", "cyan")


def print_explanation(result: Explanation, *, with_name: bool) -> None:
    say()
    if with_name:
        say(result.image, "bold underline")
    if result.summary:
        say(result.summary, "bold")
    if rest := result.explanation.removeprefix(result.summary).strip():
        if result.summary:
            say()
        say(rest)
    _print_list("Translation", (result.translation,) if result.translation else ())
    _print_list("Who and what", result.entities)
    _print_list("Background", result.background)
    _print_sources("Sources", [source for source in result.sources if source.cited])
    _print_sources("Consulted, with no quote", [s for s in result.sources if not s.cited])
    _print_list("Not identified", result.unidentified)
    if result.notice:
        say()
        say(result.notice, "yellow")
    say()


def _print_sources(heading: str, sources: Sequence[Source]) -> None:
    if sources:
        say()
        say(heading, "bold")
    for source in sources:
        how = "matches"
        if source.match == "similar":
            how = "looks like" if source.confident else "only a weak lead for"
        matched = f", {how} {source.region or 'the picture'}" if source.match else ""
        say(f"{source.title} [{source.id}] ({source.origin}{matched})", indent=2)
        if source.quote:
            say(f"“{source.quote}”", "italic", indent=4)
        if source.url:
            licence = f" ({source.licence})" if source.licence else ""
            say(source.url + licence, "dim", indent=4)


def print_detection(detection: "Detection", adjective: str) -> None:
    verdicts = {1: (adjective, "bold red"), 0: (f"not {adjective}", "green")}
    verdict, style = verdicts.get(
        -1 if detection.label is None else detection.label, (detection.status, "yellow")
    )
    score = "" if detection.score is None else f" (score {detection.score:.2f})"
    say(f"{detection.image}: {verdict}{score}", style)
    say(detection.reason, indent=2)
    if detection.notice:
        say(detection.notice, "yellow", indent=2)
    if detection.rule:
        say(f"Rule: {detection.rule}", indent=2)
    for source in detection.sources:
        say(f"Source: {source.title} [{source.id}] {source.url or ''}".strip(), "dim", indent=2)


def _print_list(heading: str, items: tuple[str, ...]) -> None:
    if items:
        say()
        say(heading, "bold")
    for item in items:
        say(item, indent=2)


def print_learned(learned: Learned) -> None:
    history, summary = read_history(learned.run), learned.summary
    scores, usage = summary["validation"], summary["usage"]
    fates = Counter[str](edit.fate for edit in history.edits)
    rows = [
        (
            "Groups",
            f"{summary['groups']}, of which {summary['all_failure_groups']} failed entirely",
        ),
        *([("Failures", history.causes_in_words)] if any(history.causes.values()) else ()),
        ("Traces built", f"{summary['traces_built']} verified"),
        ("Edits", ", ".join(f"{fates[f]} {_FATES[f]}" for f in _FATES if fates[f]) or "none"),
        *(
            (f"Epoch {e.number}", f"{'kept' if d.keep else 'not kept'}: {d.reason}")
            for e in history.epochs
            if (d := e.decision)
        ),
    ]
    if scores["before"] is not None:
        before, most = f"{scores['before']:.2f}", f"of {history.options.full_marks:g}"
        change = f"{before} {most} under the starting guides"
        if any(epoch.decision and epoch.decision.keep for epoch in history.epochs):
            change = f"{before} → {scores['after']:.2f} {most}"
        size = f", n = {scores['examples']}"
        if scores["unscored"]:
            size += f", {scores['unscored']} unscored"
        rows.append(("Validation", change + size + (f" ({PROXY})" if history.proxy else "")))
    if test := summary["test"]:
        gain = read_gain(learned.run, history)
        rows += _test_rows(test, history, gain.failure if gain else None)
    if gaps := summary.get("gaps_file"):
        count = sum(1 for gap in summary["gaps"] if gap["needs"])
        lacking = f"Evidence is lacking for {count} of the memes."
        rows.append(("Gaps", f"{lacking} Fill in {gaps}, and add it to the library."))
    if failed := [edit.detail for edit in history.edits if edit.fate == "failed"]:
        rows.append(("Curator", failed[0]))
    if history.ended:
        rows.append(("Ended", history.ended))
    if summary["unscored"]:
        rows.append(("Unscored", f"{summary['unscored']} rollouts"))
    tokens = usage["prompt_tokens"] + usage["completion_tokens"]
    cost = f", costing {money(usage['cost'])}" if usage["cost"] else ""
    cost += f" without the {' and '.join(history.unpriced)}" if cost and history.unpriced else ""
    rows.append(("Spent", f"{usage['calls']:,} calls, {tokens:,} tokens{cost}"))
    say()
    for label, text in rows:
        say(f"{label:<14}{text}")
    say()
    if changes := diff(from_files(history.start), learned.guides):
        print_diff(changes)
        say()
    say(conclusion(history, test), "bold")
    say()
    if history.stopped:
        say(
            f"{history.stopped} A call starts only if its longest reply would still fit. "
            "Raise the cap and run the same command to go on.",
            "yellow",
        )
    say(f"Guides: {learned.folder}")
    say(f"Report: {summary['report']}")


def _test_rows(
    test: Mapping[str, Any], history: History, failure: str | None
) -> list[tuple[str, str]]:
    lines = ["not scored" + (", because the run has not ended" if history.stopped else "")]
    if test["n"]:
        most, size = f"of {history.options.full_marks:g}", f"n = {test['n']}"
        lines = [f"{test['before']:.2f} {most} under the starting guides, {size}"]
        if history.versions[-1] != history.start or test["interval"] != [0, 0]:
            gain = "{:+.2f} [{:+.2f}, {:+.2f}]".format(test["gain"], *test["interval"])
            lines = [f"{test['before']:.2f} → {test['after']:.2f} {most}, a gain of {gain}, {size}"]
        if history.proxy:
            lines[0] += f" ({PROXY})"
    if test["unscored"] and (test["n"] or failure):
        cause = f" For example: {failure}" if failure else ""
        retry = "The same command tries failed calls again."
        lines.append(f"{test['unscored']} unscored, and left out. {retry}{cause}")
    if test["seen"]:
        lines.append(f"{test['seen']} left out, because the guides are learned from them.")
    return [("" if number else "Test", line) for number, line in enumerate(lines)]


def test_failed(summary: Mapping[str, Any]) -> bool:
    """Whether a run reached its test, and no example of that could be scored."""
    test = summary.get("test")
    return isinstance(test, dict) and not test["n"] and not summary["stopped"]


def print_origins(rules: Sequence[Mapping[str, Any]]) -> None:
    for file, own in groupby(rules, itemgetter("guide")):
        say(file, "bold")
        for rule in own:
            say(f"- {rule['rule']}")
            origin = _ORIGINS[rule["origin"]].format(**rule)
            lines = [f"{origin} Pinned." if rule["pinned"] else origin]
            if rule["origin"] == "learned":
                if rule["examples"]:
                    lines.append(f"From: {', '.join(rule['examples'])}")
                lines += [f"In place of: {old}" for old in rule["replaced"]]
                if worth := rule["worth"]:
                    lines.append(
                        "In its race: {gain:+.2f} points on {examples} examples".format(**worth)
                    )
                lines += [
                    f"The gate, on that epoch's kept edits together: {rule['gate'] or 'none'}"
                ]
            for line in lines:
                say(line, "dim", indent=4)
        say()


def print_estimate(estimate: Mapping[str, Any]) -> None:
    sizes = (
        f"{estimate['examples']} examples to learn from, {estimate['validation']} for validation"
    )
    say(sizes + (f", {estimate['test']} for the test." if estimate["test"] else "."))
    rows = []
    for role, likely in estimate["likely"].items():
        cases = likely, estimate["worst"][role]
        tokens = [case["prompt_tokens"] + case["completion_tokens"] for case in cases]
        cost = "{} ({})".format(*(money(case["cost"]) for case in cases))
        calls = "{:,} ({:,})".format(*(case["calls"] for case in cases))
        rows.append((role, calls, "{:,} ({:,})".format(*tokens), cost if likely["cost"] else "–"))
    print_table(("Role", "Calls", "Tokens", "Cost"), rows)
    say("Each figure is a likely case, with a bad one in brackets. Nothing was called.")
    say("A run costs far less if the agent seldom fails, or calls few tools.")


def print_scores(summary: Mapping[str, Any]) -> None:
    for report in (summary, *summary.get("other_judges", ()), *_halves(summary.get("checklist"))):
        parts = list(report["scores"])
        groups = {"all": report, **report.get("by_language", {}), **report.get("by_category", {})}
        groups |= _compared(report)
        for kind in ("unseen", "seen") if report.get("unseen", {}).get("n") else ():
            groups |= {kind: report[kind], **_compared(report[kind], f"{kind}: ")}
        if "judge" in report:
            say(f"Judge: {PROXY if report['proxy'] else report['judge']}", "bold")
        if "judges" in report:
            say(f"Checklist, judged by {' and '.join(report['judges'])}", "bold")
        print_table(
            ("", "n", "unscored", *parts),
            [
                (name, group["n"], group["unscored"], *(_figure(group, part) for part in parts))
                for name, group in groups.items()
            ],
        )
        say()
    if metrics := summary.get("metrics"):
        print_table(("Measure", ""), [(name, _figure(metrics, name)) for name in metrics["scores"]])
        if summary["proxy"] and "evidence_recall" in metrics["scores"]:
            say("Evidence recall comes from the similarity proxy too.")
        say()
    if seen := summary.get("seen"):
        say(
            f"Seen memes, which the guides were learned from: {seen['n']} of {summary['n']}.",
            "bold",
        )
    if "undecided" in summary:
        counts = ", ".join(f"{summary[k]} {k}" for k in ("undecided", "refused", "failed"))
        say(f"Left out of the scores: {counts}. Calls a meme: {summary['calls_per_meme']}.")
    say("Brackets hold 95% bootstrap intervals.", "dim")
    if "keys" in summary and summary["keys"]["both"] is not None:
        shares = ", ".join(f"{part} {share:.1%}" for part, share in summary["keys"].items())
        say(f"Keys found, as shares of the scored memes: {shares}.", "bold")


def _compared(figures: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    return {prefix + name: figures[name] for name in ("against", "difference") if name in figures}


def _halves(checklist: dict[str, Any] | None) -> list[dict[str, Any]]:
    """Return a checklist's dimensions and its four overall scores, each to fit one table."""
    if not checklist:
        return []
    scores = list(checklist["scores"].items())
    return [checklist | {"scores": dict(half)} for half in (scores[:-4], scores[-4:]) if half]


def note_failures(rows: Sequence[Mapping[str, Any]]) -> None:
    """Say why memes of an evaluation scored 0 without a judgement, or were left out."""
    garbled, unscored = [], []
    for row in rows:
        if row.get("explanation") == "":
            garbled += row["failures"][:1]
        elif "expected" not in row:
            unscored += row["failures"][:1]
        elif row["correct"] is None:
            unscored.append(f"{row['status']}: {row['reason']}")
        elif row["label"] is None:
            garbled.append(row["reason"])
    if garbled:
        count = f"The reply was empty or garbled for {len(garbled)} of {len(rows)} memes"
        note(f"{count}, and those count as wrong. For example: {garbled[0]}", "yellow")
    if unscored:
        text = f"Some memes are unscored, and left out of the figures. For example: {unscored[0]}"
        note(text, "yellow")


def _figure(group: Mapping[str, Any], part: str) -> str:
    if part not in group["scores"]:
        return "–"
    return "{:.2f} [{:.2f}, {:.2f}]".format(group["scores"][part], *group["interval"][part])

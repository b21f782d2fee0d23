"""A run's groups and validation rollouts, as the lists that its page shows."""

from guides.optimizers.curator import traces_shown
from guides.run.history import Epoch, History, Options, Validation
from memeagent.evaluation.gain import Gain
from memeagent.report.traces import TraceRow
from tracebuilder.groups import Attempt, Group, all_failed

TEST = "Test: the starting guides, then the learned ones"
_SIDES = ("Starting guides", "Learned guides")


def run_sections(history: History) -> dict[str, list[TraceRow]]:
    sections = {"Starting guides: validation": _validation(0, history.baseline, *history.repeats)}
    for epoch in history.epochs:
        sections[f"Epoch {epoch.number}: groups"] = [
            _row(f"e{epoch.number}-g{number}", group, history.options, epoch)
            for number, group in enumerate(epoch.groups, 1)
        ]
        rows = _validation(epoch.number, epoch.validation, *epoch.repeats)
        sections[f"Epoch {epoch.number}: validation"] = rows
    return sections


def test_rows(gain: Gain) -> list[TraceRow]:
    rows = []
    for number, example in enumerate(gain.examples, 1):
        attempts = tuple(side.get(example.id, Attempt()) for side in (gain.before, gain.after))
        group = Group(example=f"test: {example.id}", attempts=attempts)
        tags = ("test", "unscored") if group.unscored else ("test",)
        rows.append(TraceRow(f"t{number}", group, tags, sides=_SIDES))
    return rows


def _validation(epoch: int, *passes: Validation) -> list[TraceRow]:
    groups = (Group(example=id, attempts=tuple(one[id] for one in passes)) for id in passes[0])
    return [
        TraceRow(
            f"e{epoch}-v{number}",
            group,
            ("validation", "unscored") if group.unscored else ("validation",),
        )
        for number, group in enumerate(groups, 1)
    ]


def _row(anchor: str, group: Group, options: Options, epoch: Epoch) -> TraceRow:
    build = group.build
    steps = build.trace.steps if build and build.trace else ()
    tags = {
        "all-failure": all_failed(group.attempts, options.pass_mark),
        "recovered": build and build.accepted,
        "failed-build": build and not build.accepted,
        "guess": any(step.guessed for step in steps),
        "unscored": group.unscored,
    }
    if group.cause:
        tags[group.cause.replace(" ", "-")] = True
    read = tuple(_read_by_curator(group, options, epoch))
    return TraceRow(anchor, group, tuple(tag for tag, applies in tags.items() if applies), read)


def _read_by_curator(group: Group, options: Options, epoch: Epoch) -> list[Attempt]:
    if options.race:
        built = group.build if group.build and group.build.route is not None else None
        shown = [group.failure(options.pass_mark), group.success(options.pass_mark) or built]
        return [one for one in shown if one and group.example in epoch.read]
    return [one for _, one in traces_shown(group, options) if options.method == "mememind"]

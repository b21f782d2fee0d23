"""`memeagent report`, on runs that `adapt` and `learn` really made."""

import json
import re

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

import memeagent
from guides.run.gate import Decision
from guides.run.history import Edit, Epoch, History, Options
from memeagent.report import figures, word_diff, write_report
from memeagent.report.traces import quoted_in
from tests.fakes.browser import MARKUP, PHONE, browser, fits_the_window, markup_is_inert
from tests.fakes.commands import run
from tests.fakes.models import calls
from tests.fakes.world import LESSON, RIGHT, World, canary, draw
from tooling.vision.pictures import data_uri, load_picture
from tracebuilder.groups import Attempt, Build, Group
from tracebuilder.traces import Claim, Example, Step, Task, Trace, Verdict

pytestmark = pytest.mark.slow


START = {"shared.md": "## Principles\n\n- Look first.\n"}


def attempt(total, *steps, answer="An answer."):
    verdict = None if total is None else Verdict(scores={"score": total}, feedback=answer)
    return Attempt(trace=Trace(steps=steps, answer=answer), verdict=verdict)


def step(result="A result.", **fields):
    return Step(**{"round": 1, "tool": "search", "arguments": {}, "result": result, **fields})


def save_run(folder, examples=(), **fields):
    folder.mkdir()
    history = History(**{"options": Options(), "start": START, **fields})
    rows = [example.model_dump() for example in examples]
    (folder / "history.json").write_text(history.model_dump_json(), encoding="utf-8")
    (folder / "examples.json").write_text(json.dumps({"format": 1, "examples": rows}), "utf-8")
    return folder


def pictured(name, path, text="Explain."):
    picture = {"type": "image_url", "image_url": {"url": data_uri(load_picture(path))}}
    task = Task(id=name, content=[picture, {"type": "text", "text": text}])
    return Example(task=task, reference=text)


def words_in(path):
    page = path.read_text(encoding="utf-8")
    return " ".join(
        re.sub(r"<[^>]*>", " ", page[page.index("<body") : page.index("<script")]).split()
    )


def no_cell_is_cut_off(page):
    tables = page.locator(".scroll")
    return tables.evaluate_all("all => all.every((one) => one.scrollWidth <= one.clientWidth)")


def test_a_reader_can_follow_a_rule_back_to_its_evidence(world):
    def plan(chat):
        if "Observation 1" in chat.text:
            return "done"
        search = ("text_search", {"query": "Quist lighthouse"})
        return calls(search, ("crop", {"box": [0, 500, 500, 1000]}))

    world.plan = plan
    world.lesson = lambda chat: world.teach(LESSON, cases=[2])
    world.scores = lambda c: "Unsure." if canary("easy1") in c.text else World.scores(world, c)
    world.adapt("--price", "1000/2000")
    report = world.folder / "learned.run" / "report.html"

    written = report.read_bytes()
    assert run("report", world.folder / "learned").out.strip() == str(report)
    assert report.read_bytes() == written
    with browser() as page:
        page.goto(report.as_uri())
        assert "contains reference answers" in page.inner_text("header")
        assert "6.00 → 12.00" in page.inner_text(".tiles")
        cells = page.locator("#epochs tbody tr").nth(1).locator("td").all_inner_texts()
        assert cells[:7] == ["12.00", "3.00", "3", "2", "2", "2", "1.00"]
        cost = world.history().usage["agent"].cost
        assert page.inner_text("#spending tr:has-text('agent') td:last-child") == f"{cost:.2f}"
        assert page.inner_text(".edit:has-text('Kept') .diff") == LESSON

        page.select_option("#only", "unscored")
        assert page.locator(".group:visible b").all_inner_texts() == ["easy1"]
        page.click(".group:visible summary")
        assert "Unscored, which is not a zero" in page.inner_text("#e1-g1 .attempt")

        page.click(f".learned:has-text('{LESSON}') a")
        page.wait_for_selector("#e1-g3 .attempt")
        built = page.locator("#e1-g3 .attempt").first
        assert canary("hard2") in page.inner_text("#e1-g3 .opened")
        assert RIGHT in built.inner_text()
        assert "Quist" in built.locator(".guess").inner_text()
        assert built.locator(".cutout").get_attribute("viewBox") == "0 60 80 60"
        picture, box = built.locator("img").bounding_box(), built.locator(".box").bounding_box()
        assert (box["x"], box["y"]) == pytest.approx((picture["x"], picture["y"] + 60), abs=1)
        built.locator(".claim a").click()
        page.wait_for_selector(".step:target mark")
        assert page.inner_text(".step:target mark") == "stands for guidance"

        page.set_viewport_size(PHONE)
        assert fits_the_window(page) and no_cell_is_cut_off(page)
        assert [url for url in page.urls if not url.startswith("data:")] == [report.as_uri()]


def test_text_from_users_and_models_stays_text(tmp_path, meme):
    hits = [{"title": MARKUP, "url": url} for url in ("javascript:ran=1", "https://a.example/")]
    steps = (step(MARKUP, tool=MARKUP, arguments={MARKUP: MARKUP}, data={"hits": hits}),)
    claims = (
        Claim(text=MARKUP, kind="outside", observation=1, quote=MARKUP),
        Claim(text="Invented.", kind="outside", observation=1, quote="by pirates"),
        Claim(text="Lost.", kind="outside", observation=9),
    )
    build = Build(trace=Trace(steps=steps, answer=MARKUP, claims=claims), objections=((MARKUP,),))
    group = Group(example=MARKUP, attempts=(attempt(1, answer=MARKUP),), build=build)
    texts = dict.fromkeys(("guide", "section", "new", "reason", "detail"), MARKUP)
    edit = Edit(batch=1, old=(f"{MARKUP} old",), examples=(MARKUP,), fate="leak", **texts)
    remote = {"type": "image_url", "image_url": {"url": "http://127.0.0.1/never.png"}}
    example = pictured(MARKUP, meme, MARKUP)
    example.task.content.append(remote)
    epochs = [Epoch(number=1, groups=[group], edits=[edit])]
    folder = save_run(tmp_path / "a.run", [example], epochs=epochs, judge=MARKUP, stopped=MARKUP)

    with browser() as page:
        page.goto(f"{write_report(folder).as_uri()}#e1-g1")
        for place in ("header", ".edit", ".group summary", ".result", ".claim", ".opened"):
            assert MARKUP in page.inner_text(place)
        assert markup_is_inert(page)
        assert page.locator(".step a").get_attribute("href") == "https://a.example/"
        faults = page.locator(".claim .bad").all_inner_texts()
        assert faults == ["quote not found", "cites no executed step"]
        assert not [url for url in page.urls if url.startswith("http")]


def test_pictures_and_repeated_results_are_stored_once_at_the_papers_size(tmp_path):
    examples = [pictured(f"m{n}", draw(tmp_path / "m.png", n)) for n in range(100)]
    groups = [
        Group(example=e.id, attempts=(attempt(3, step(f"Only {e.id}. " + "word " * 500)),) * 8)
        for e in examples
    ]
    epochs = [Epoch(number=number, groups=groups) for number in (1, 2, 3)]

    page = write_report(save_run(tmp_path / "a.run", examples, epochs=epochs)).read_text("utf-8")

    assert page.count("data:image/jpeg") == 100
    assert page.count("Only m7.") == 1
    assert len(page) < 2_000_000


def test_figures_leave_out_the_unscored_and_weigh_examples_alike():
    groups = [
        Group(example="easy", attempts=(attempt(12),)),
        Group(example="hard", attempts=(attempt(2, step(), step(), step()),) * 8),
        Group(example="lost", attempts=(attempt(None), attempt(2))),
    ]
    guides = START | {
        "tools/a.md": "## Planning\n- Search for names.\n",
        "tools/b.md": "## Reasoning\n- Searching for old faces helps.\n",
    }
    epochs = [Epoch(number=1, groups=groups, guides=guides)]

    start, epoch = figures.stages(History(options=Options(), start=START, epochs=epochs))

    assert (start.validation, start.overlap) == (None, None)
    assert (epoch.first_rollouts, epoch.tool_calls, epoch.overlap) == (7, 1, 50)
    assert (epoch.all_failure, epoch.unscored) == (1, 1)


@pytest.mark.parametrize(
    ("text", "quote", "found"),
    [
        ("At the Café—Noir, 😀 daily.", "cafe noir", "Café—Noir"),
        ("出自《三体》，很有名", "三体 很有名", "三体》，很有名"),
        ("Straße 5", "STRASSE", "Straße"),
        ("Some text.", "other", ""),
        ("Some text.", "…", ""),
    ],
)
def test_a_quote_is_found_as_the_verifier_finds_it(text, quote, found):
    assert quoted_in(text, quote) == found


def test_a_diff_marks_only_the_words_that_changed():
    old, new = word_diff("Search one panel. 先看图", "Search every panel. 先看字")

    assert [text.strip() for text, changed in old if changed] == ["one", "图"]
    assert [text.strip() for text, changed in new if changed] == ["every", "字"]


def test_a_run_that_reached_its_cap_says_so(world):
    world.adapt("--max-calls", 14)

    words = words_in(write_report(world.folder / "learned.run"))

    assert "ended early. Stopped at the cap on calls (14)" in words
    assert "Epoch 1 (unfinished)" in words


def test_a_run_that_is_capped_before_validation_shows_no_change_and_its_small_cost(world):
    said = " ".join(world.adapt("--max-calls", 14, "--price", "0.01/0.01").out.split())

    assert "6.00 of 15 under the starting guides" in said and "→" not in said
    cost = sum(usage.cost for usage in world.history().usage.values())
    assert float(re.search(r"costing ([\d.]+)", said)[1]) == pytest.approx(cost, rel=0.05)


def test_a_run_whose_every_edit_leaked_names_the_refused_word(world):
    world.lesson = lambda chat: world.teach("Think of Quist.")
    ran = world.adapt()

    for said in (" ".join(ran.out.split()), words_in(world.folder / "learned.run" / "report.html")):
        assert re.search(r"No edit reached validation.{60,80}Quist", said)
        assert "No edit beat" not in said and "→" not in said


def test_the_score_chart_is_paired_like_the_headline():
    epoch = Epoch(
        number=1,
        validation={"high": attempt(None), "low": attempt(5)},
        decision=Decision(keep=True, reason="better", pairs=1),
        guides=START,
    )
    baseline = {"high": attempt(15), "low": attempt(3)}
    history = History(options=Options(), start=START, baseline=baseline, epochs=[epoch])

    score, *_ = figures.charts(history, figures.stages(history))

    headline = history.summary()["validation"]
    assert score.series["Validation"] == [headline["before"], headline["after"]] == [3, 5]


@pytest.mark.parametrize("needs", [(), ("Who Quist is",)])
def test_the_table_of_gaps_is_named_only_if_there_is_a_need_to_write_in_it(tmp_path, needs):
    group = Group(example="hard", attempts=(attempt(1),), build=Build(unmet=needs))
    folder = save_run(tmp_path / "a.run", epochs=[Epoch(number=1, groups=[group])])

    words = words_in(write_report(folder))

    assert "neither answered nor recovered" in words
    assert ("gaps.csv" in words) == bool(needs)


def test_a_run_writes_its_page_whenever_it_stops(world):
    page = world.folder / "learned.run" / "report.html"

    assert f"Report: {page}" in world.adapt("--max-calls", 14).out
    assert "ended early" in words_in(page)
    assert world.adapt("--json").json["report"] == str(page)
    assert "ended early" not in words_in(page)


def test_builds_that_failed_say_why_and_the_way_back_leads_to_the_rule(world):
    def checks(chat):
        if world.meme(chat) == "hard1":
            return "Hard to say."
        return {"checks": [{"claim": 1, "supported": False, "reason": "It is about boats."}]}

    world.checks = checks
    world.adapt()

    with browser(viewport=PHONE) as page:
        page.goto((world.folder / "learned.run" / "report.html").as_uri())
        page.click(".section:has(#e1-g1) > summary")
        page.select_option("#only", "failed-build")
        assert page.locator(".group:visible b").all_inner_texts() == ["hard1", "hard2"]

        page.click("#e1-g2 summary")
        failed = page.locator("#e1-g2 .attempt").first
        assert failed.locator(".notice").inner_text().startswith("The build failed at the verifier")
        assert "12" not in failed.locator("summary").inner_text()
        page.click("#e1-g3 summary")
        assert "mean guidance" in page.inner_text("#e1-g3 .claim:has(.rejected)")
        assert page.locator("#e1-g3 .attempt").count() == 3
        assert page.locator("#e1-g3 .read").count() == 1

        link = page.locator(".learned a").first
        assert link.bounding_box()["height"] >= 40
        link.scroll_into_view_if_needed()
        at_the_rule = page.evaluate("scrollY")
        link.click()
        page.wait_for_function(f"() => scrollY > {at_the_rule}")
        page.go_back()
        page.wait_for_function(f"() => scrollY === {at_the_rule}")


def test_a_run_with_nothing_in_it_still_gets_a_page(tmp_path):
    words = words_in(write_report(save_run(tmp_path / "a.run"), tmp_path / "new" / "page.html"))

    assert "not finished" in words
    assert "Not scored" in words
    assert "No rollout was recorded" in words


def test_proxy_scores_are_labelled(tmp_path):
    words = words_in(write_report(save_run(tmp_path / "a.run", proxy=True)))

    assert "similarity proxy, not a judge" in words
    assert "Validation (proxy)" in words


def test_a_baselines_run_shows_its_rules(world):
    parts = ("error", "cause", "right_approach", "lesson")
    world.reflection = lambda chat: dict.fromkeys(parts, "Look closer.")
    world.additions = lambda chat: {"additions": [{"section": "strategies", "text": LESSON}]}
    world.adapt("--method", "ace")

    words = words_in(write_report(world.folder / "learned"))

    assert "this run builds no traces" in words
    assert f"Playbook: strategies {LESSON} Epoch 1, batch 1, from easy1" in words


def test_a_run_of_learn_has_text_tasks_and_scores_up_to_one(tmp_path):
    model = GenericFakeChatModel(messages=iter(lambda: AIMessage("Four."), None))
    examples = [{"question": f"What is {n} and {4 - n}?", "reference": "4"} for n in range(3)]
    learned = memeagent.learn(model, [], examples, lambda *_: 0.75, out="sums", epochs=1)

    report = write_report(learned.run)

    assert "0.75 of 1 under the starting guides" in words_in(report)
    assert "What is 1 and 3?" in report.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("history.json", None, "has no history.json"),
        ("history.json", '{"format": 1}', "history.json is damaged at options"),
        ("history.json", '{"format": 99}', "Upgrade memeagent"),
        ("examples.json", '{"format": 1, "examples": [3]}', "examples.json is damaged"),
    ],
)
def test_a_run_that_cannot_be_read_is_refused_by_name(tmp_path, name, content, said):
    path = save_run(tmp_path / "a.run") / name
    path.write_text(content, encoding="utf-8") if content else path.unlink()

    assert said in run("report", path.parent, code=2).err


def test_only_a_page_is_ever_overwritten(tmp_path):
    folder = save_run(tmp_path / "a.run")

    assert "not a page" in run("report", folder, "--out", folder / "history.json", code=2).err
    assert write_report(folder) == write_report(folder)

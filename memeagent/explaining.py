"""`explain`: from a picture to an `Explanation`."""

from collections.abc import Callable
from functools import partial

from PIL import Image

from memeagent.answers import Explanation, to_explanation
from memeagent.batch.running import Recipe, Work
from memeagent.explainer import Explainer
from memeagent.methods.explaining import method_named
from memeagent.methods.job import Job
from memeagent.settings import Settings
from tracebuilder.metering import Meter
from tracebuilder.records import Step


async def explain_picture(
    explainer: Explainer,
    name: str,
    picture: Image.Image,
    *,
    method: str = "agent",
    lang: str | None = None,
    on_step: Callable[[str, Step], None] | None = None,
) -> Explanation:
    meter = Meter()
    read = method not in ("agent", "direct")
    subject = await explainer.subject(name, lambda: picture, lang=lang, read=read)
    model = meter.model("agent", explainer.model)
    trace = await method_named(method)(
        Job(
            explainer,
            model,
            subject,
            explainer.guides,
            on_step=partial(on_step, name) if on_step else None,
        )
    )
    return to_explanation(
        trace, image=name, method=method, model=explainer.choice.name, usage=meter.budget.total
    )


def recipe(
    method: str = "agent", on_step: Callable[[str, Step], None] | None = None
) -> Recipe[Explanation]:
    method_named(method)

    async def prepare(settings: Settings) -> Work[Explanation]:
        return partial(explain_picture, method=method, on_step=on_step)

    return Recipe(prepare, advice)


def advice(explainer: Explainer) -> str | None:
    """One line on what would most improve the answers, if anything obvious would."""
    wants = []
    if explainer.is_tiny:
        wants.append("use a larger model (--base-url of a Qwen3-VL server)")
    if not explainer.sources.has_words:
        wants.append("give it something to search (`memeagent library add memegen`, or --web)")
    return f"For a better answer, {' and '.join(wants)}." if wants else None

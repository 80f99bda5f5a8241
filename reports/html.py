"""The report as one self-contained page."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from causalcheck.reports.schema import Report
from causalcheck.reports.summary import UNCORRECTED, headline


def render_html(report: Report) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    source = (files("causalcheck.reports") / "report.html.jinja").read_text(encoding="utf-8")
    return environment.from_string(source).render(
        report=report, headline=headline(report), uncorrected=UNCORRECTED, reach=_reach(report)
    )


def _reach(report: Report) -> dict[str, float]:
    """By metric, half the width of the axis that all of its intervals are drawn on."""
    reach: dict[str, float] = {}
    for effect in (effect for claim in report.claims for effect in claim.effects):
        ends = abs(effect.ci[0]), abs(effect.ci[1]), effect.smallest_effect
        reach[effect.metric] = max(reach.get(effect.metric, 0), *ends)
    return reach

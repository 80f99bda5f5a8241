"""The report as one self-contained page."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from causalcheck.reports.schema import Report
from causalcheck.reports.summary import PROTOCOL, UNCORRECTED, against_the_paper, headline, number


def render_html(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("causalcheck.reports", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"number": number, "reach": _reach(report)}
    return environment.get_template("report.html.jinja").render(
        report=report,
        headline=headline(report),
        against_the_paper=against_the_paper(report),
        protocol=PROTOCOL,
        uncorrected=UNCORRECTED,
    )


def _reach(report: Report) -> dict[str, float]:
    """By metric, half the width of the axis that all of its intervals are drawn on."""
    reach: dict[str, float] = {}
    for effect in (effect for claim in report.claims for effect in claim.effects):
        published = effect.published.change if effect.published else 0
        # The interval of a few rows can be vast, and would flatten all the others.
        interval = effect.ci if effect.is_testable else ()
        ends = map(abs, (*interval, effect.smallest_effect, published))
        reach[effect.metric] = max(reach.get(effect.metric, 0), *ends)
    return reach

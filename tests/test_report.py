import json
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from unittest import mock

import pytest

from causalcheck.claims.conditions import amplified
from causalcheck.engine import Generation, Lab, load_study
from causalcheck.engine.stats.judgement import Table
from causalcheck.fixtures import Trial
from causalcheck.reports.html import render_html
from causalcheck.reports.schema import Report

FORMAT_1 = Path(__file__).parent / "stored" / "report-1.json"
HOSTILE = '</td></script><script>alert(1)</script><img src="//example.org/x">{{ 7 * 7 }}'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def report():
    return Report.from_json(FORMAT_1.read_bytes())


def kept(value, like):
    """`value` without the fields that `like` lacks."""
    if isinstance(like, dict):
        return {key: kept(value[key], like[key]) for key in like}
    if isinstance(like, list):
        return [kept(*pair) for pair in zip(value, like, strict=True)]
    return value


@pytest.mark.parametrize(
    "file", sorted(FORMAT_1.parent.rglob("report*.json")), ids=lambda f: f.stem
)
def test_a_stored_report_opens_whole(file):
    stored, report = json.loads(file.read_bytes()), Report.from_json(file.read_bytes())
    assert kept(json.loads(report.to_json()), stored) == stored
    assert all(claim.reason in Page(render_html(report)).text for claim in report.claims)


def test_the_page_shows_verdicts_intervals_and_outputs(report):
    text = Page(render_html(report)).text
    for claim in report.claims:
        [effect] = claim.effects
        assert claim.reason in text
        assert f"{effect.ci[0]:+.2f} to {effect.ci[1]:+.2f}" in text
        assert effect.examples[0].treated.strip() in text


def test_the_page_is_self_contained_and_text_stays_text(report):
    claim = report.claims[0]
    example = replace(claim.effects[0].examples[0], prompt=HOSTILE, treated=HOSTILE)
    effects = [replace(claim.effects[0], examples=[example])]
    tables = [Table(HOSTILE, [HOSTILE], [[HOSTILE]])]
    claim = replace(claim, id=HOSTILE, note=HOSTILE, reason=HOSTILE, effects=effects, tables=tables)
    page = Page(render_html(replace(report, claims=[claim])))
    assert page.text.count(HOSTILE) == 8
    assert (page.tags.count("script"), page.tags.count("img")) == (1, 0)
    assert all(link.startswith(("#", "data:,")) for link in page.links)


def test_copies_of_the_source_and_empty_outputs_are_counted(planted_study, tmp_path):
    lab = Lab(load_study(planted_study, ["data.limit=4"]), tmp_path)
    sources = [example.source for example in lab.examples("en2fr_en")]
    texts = [[f'\n"{sources[0]}."', sources[1], "", "Bonjour"], [" \n", "", "Oui", sources[0]]]
    outputs = [[Generation(text, (), 1, "length") for text in arm] for arm in texts]
    with mock.patch.object(lab, "outputs", side_effect=outputs):
        finding = Trial(lab, "en2fr_en").effect(amplified, on="quality", expect="greater")
    assert vars(finding.baseline_outputs) == {"empty": 1, "copied_source": 2, "cut_off": 4}
    assert vars(finding.treated_outputs) == {"empty": 2, "copied_source": 0, "cut_off": 4}

"""The page, in a browser."""

import re
import shutil
import subprocess

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from causalcheck.reports.files import read_report

import planted
from hostile import ARABIC, HOSTILE
from runs import command_line

pytestmark = pytest.mark.xdist_group("command")
PHONE = {"viewport": {"width": 390, "height": 800}}
ABLATING = "test_switch_signature.py::test_ablating_lowers_quality[de2fr_en]"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium or google-chrome on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Every page must make no request and log no complaint."""
    pages, faults = [], []

    def visit(folder, ending="", **options):
        pages.append(page := browser.new_page(**options))
        page.set_default_timeout(20_000)
        page.on("request", lambda r: r.is_navigation_request() or faults.append(r.url))
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto((folder / "report.html").as_uri() + ending)
        return page

    yield visit
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture(scope="module")
def replication(planted_study, tmp_path_factory):
    """Runs the planted paper's claims against these published values."""
    folder = tmp_path_factory.mktemp("replication")

    def run(name, *values, **keys):
        header = "table,role,layer,feature,setting,scale,metric,change"
        rows = [f"Table 1,switch,1,{planted.PLANTED},{row}" for row in values]
        (table := folder / f"{name}.csv").write_text("\n".join([header, *rows]))
        paper = f"{{source='A paper', effects='{table}', claims=['switch_signature']}}"
        places = f"--claims-cache={folder}/store", f"--claims-report={folder / name}"
        study = planted_study.with_name("paper.toml")
        pytest.main(command_line(*places, study=study, published=paper, **keys))
        return folder / name

    return run


@pytest.fixture(scope="module")
def mixed(replication):
    """One value has the opposite sign, one is too small, and a claim cannot be measured."""
    values = "en2fr_en,2,chrf++,35", "en2fr_en,0,chrf++,-5", "de2fr_en,2,chrf++,-20"
    declared = "switch_signature,initiation,praise"
    keys = {"claims__declared": declared, "claims__required": "praise"}
    return replication("mixed", *values, **keys)


def shown(page, selector=".claim"):
    return page.locator(f"{selector}:visible").evaluate_all("all => all.map(one => one.id)")


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")


def pick(page, **choices):
    for name, value in choices.items():
        page.select_option(f"select[name={name}]", value)


def test_a_paper_that_replicates_is_said_to_with_its_claims_apart_from_our_audits(
    replication, visit
):
    values = [f"{s}2fr_en,{edit}" for s in ("en", "de") for edit in ("2,chrf++,35", "0,chrf++,-35")]
    page = visit(replication("true", *values, claims__declared="switch_signature,initiation"))
    assert page.inner_text("h1") == "The paper replicates"
    assert [" ".join(each.split()) for each in page.locator(".score").all_inner_texts()] == [
        "The paper's claims ✓ 4 supported",
        "Published values ✓ 4 agree with ours",
        "Our audits of it ✓ 4 supported",
    ]
    assert "claims.declared=switch_signature,initiation" in page.inner_text("header")
    assert page.locator("#paper figure .row use[href='#m-diamond']").count() == 4


def test_errors_are_explained_once_at_the_top_and_the_rest_is_shown(mixed, visit):
    page, report = visit(mixed), read_report(mixed)
    [failed] = [claim for claim in report.claims if claim.verdict == "error"]
    assert page.inner_text("body").count(failed.reason) == 1
    assert failed.reason in page.inner_text("header")
    assert len(shown(page)) == len(report.claims) - 1
    page.click(".mark.error")
    expect(page.locator(".problem")).to_be_focused()


def test_published_values_are_ranked_and_lead_to_their_claims(mixed, visit):
    page = visit(mixed)
    labels = page.locator("#paper tbody .badge").all_inner_texts()
    assert labels == ["✗ opposite sign", "✗ ours is larger", "✓ agrees"]
    page.locator("#paper tbody a").first.click()
    assert page.evaluate("document.querySelector(':target').id").endswith("quality[de2fr_en]")


def test_a_mark_leads_to_the_reason_the_plot_the_numbers_and_the_outputs(written, visit):
    page, report = visit(written), read_report(written)
    [claim] = [claim for claim in report.claims if claim.id == ABLATING]
    page.get_by_role("link", name=f"de2fr_en, supported: {claim.hypothesis}").click()
    unit = page.locator(":target")
    for part in (".reason", "figure .row > svg", "summary"):
        expect(unit.locator(part).first).to_be_in_viewport()
    text = unit.inner_text()
    assert claim.reason in text
    assert "Change in chrF++ (points)" in text
    assert f"supported, {claim.effects[0].n} rows" in text
    assert unit.locator(".outputs th").all_inner_texts()[2:] == ["Unedited", "Ablated", "Amplified"]
    assert unit.locator(".text:dir(rtl)").first.inner_text().startswith(ARABIC)
    unfold(page)
    assert page.locator(".claim:has(figure):has(.outputs)").count() == len(report.claims)
    assert all(each in page.inner_text("main") for each in HOSTILE)
    assert page.title() == "causalcheck: paper"


def test_a_mark_is_drawn_where_its_value_lies_on_the_axis(mixed, visit):
    [effect] = next(claim for claim in read_report(mixed).claims if claim.id == ABLATING).effects
    figure = visit(mixed).locator(f"[id='{ABLATING}'] figure")

    def middle(element):
        return element.evaluate("e => (b => b.x + b.width / 2)(e.getBoundingClientRect())")

    (a, at_a), *_, (b, at_b) = (
        (float(tick.text_content()), middle(tick)) for tick in figure.locator(".axis text").all()
    )
    place = (middle(figure.locator(".row use").first) - at_a) / (at_b - at_a)
    assert a + place * (b - a) == pytest.approx(effect.estimate, abs=0.2)


def test_a_setting_keeps_all_of_its_effects_and_nothing_else(written, visit):
    page, report = visit(written), read_report(written)
    unfold(page)
    pick(page, setting="de2fr_en")
    own = [e for e in report.effects if e.setting == "de2fr_en"]
    assert any(e in own for c in report.claims if c.setting is None for e in c.effects)
    rows = page.locator("details:has(> summary:text('The numbers')) > div tbody tr:visible")
    assert rows.count() == len(own) < len(report.effects)
    for part in ("figure", "tr", ".mark", "summary"):
        assert "en2fr_en" not in "".join(page.locator(f"main {part}:visible").all_inner_texts())


def test_a_verdict_or_a_claim_governs_every_section_and_leaves_no_empty_heading(mixed, visit):
    page, claims = visit(mixed), read_report(mixed).claims
    pick(page, claim="initiation")
    assert set(shown(page)) == {claim.id for claim in claims if claim.claim == "initiation"}
    assert shown(page, "main > section") == ["verdicts", "claims", "run"]
    assert page.locator("nav a:visible").all_inner_texts() == ["Verdicts", "Claims", "Methods"]
    assert page.locator(".mark:visible").count() == 4
    pick(page, claim="", verdict="error")
    assert (shown(page, "main > section"), page.locator("figure:visible").count()) == (
        ["verdicts", "run"],
        0,
    )
    pick(page, claim="initiation")
    expect(page.get_by_text("No claim passes this filter.")).to_be_visible()
    page.get_by_role("button", name="Clear").click()
    assert (len(shown(page)), "?" in page.url) == (len(claims) - 1, False)


def test_the_address_holds_the_filter_and_back_restores_it(written, mixed, visit):
    page = visit(written)
    everything = shown(page)
    pick(page, setting="de2fr_en")
    wider = shown(page)
    pick(page, claim="switch_signature")
    narrow = shown(page)
    assert (len(narrow), page.url.partition("?")[2]) == (
        2,
        "setting=de2fr_en&claim=switch_signature",
    )
    page.goto((mixed / "report.html").as_uri())
    for expected in (narrow, wider, everything):
        page.go_back()
        expect(page.locator(".claim:visible")).to_have_count(len(expected))
        assert shown(page) == expected
    assert shown(visit(written, "?setting=en&verdict=%22%5D")) == everything


def test_the_focus_stays_in_sight_and_returns(written, visit):
    page = visit(written, viewport={"width": 1000, "height": 500})
    mark = page.locator(".mark").last
    mark.press("Enter")
    expect(page.locator(":target > summary")).to_be_focused()
    for _ in range(8):
        page.keyboard.press("Shift+Tab")
        bar, focus = (page.locator(each).bounding_box() for each in ("#bar", ":focus"))
        assert (bar["y"], bar["height"] <= focus["y"] < 500) == (0, True)
    page.go_back()
    expect(mark).to_be_focused()
    expect(mark).to_be_in_viewport()


def test_print_has_the_outputs_the_filter_and_repeated_headings(written, visit, tmp_path):
    page = visit(written, "?claim=recurrence", color_scheme="dark")
    page.pdf(path=tmp_path / "page.pdf", width="21cm", height="12cm")
    assert page.locator(".claim[open]").count() == 0  # it is folded again afterwards
    page.emulate_media(media="print")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext to read the print")
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "page.pdf", "-"], text=True)
    assert re.search(r"Showing 1 of \d+ claims: claim recurrence", text)
    assert ("Example outputs" in text, "voudrais" in text) == (True, True)
    assert len(re.findall(r"Edit +Baseline +Change", text)) > 1


@pytest.mark.parametrize("name", ["written", "mixed"])
def test_nothing_lies_off_a_phones_screen(request, visit, name):
    page = visit(request.getfixturevalue(name), **PHONE)
    unfold(page)
    boxes = page.locator("td, svg text, .value, select").evaluate_all(
        "all => all.map(one => one.getBoundingClientRect()).filter(box => box.width)"
    )
    assert len(boxes) > 100
    assert [box for box in boxes if box["left"] < 0 or box["right"] > 390] == []
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert min(box["height"] for box in boxes) >= 12


@pytest.mark.parametrize(("theme", "screen"), [("light", {}), ("dark", PHONE)])
def test_axe_finds_no_violation(mixed, visit, theme, screen):
    page = visit(mixed, color_scheme=theme, **screen)
    unfold(page)
    ground = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(re.findall(r"\d+", ground)[0]) < 50) == (theme == "dark")
    found = Axe().run(page)
    assert found.violations_count == 0, found.generate_report()

"""What `render` writes for a paper: figures, LaTeX tables and the methods."""

import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from causalcheck.engine.stats.drawing import DrawnEdge, DrawnNode, GraphDrawing
from causalcheck.engine.stats.finding import Published
from causalcheck.engine.stats.judgement import HeatMap
from causalcheck.reports import figures, latex
from causalcheck.reports.drawing import Lettering, Pin, Ruler, Stroke
from causalcheck.reports.files import read_report
from causalcheck.reports.methods import methods
from causalcheck.reports.renderings import FORMATS, Renderings

from hostile import ARABIC, HOSTILE

pytestmark = pytest.mark.xdist_group("command")
AWKWARD = f"[{' '.join(HOSTILE)}] ~ é 猫 {ARABIC} \x00"
DOCUMENT = r"""\documentclass{article}\usepackage{booktabs,graphicx,longtable}\begin{document}
\input{methods}\par\input{verdicts}\par\input{effects}\par\input{published}\input{figures}
\end{document}"""


def shapes_of(chart, kind):
    drawn = (shape for band in chart.bands for group in band.groups for shape in group.shapes)
    return [shape for shape in drawn if isinstance(shape, kind)]


@pytest.fixture(scope="module")
def awkward(written):
    """A replication with 45 values, a scan and a graph, and bad text wherever text can go."""
    report = read_report(written)
    first = report.claims[0]
    effects = [
        replace(
            first.effects[0],
            name=AWKWARD,
            setting=AWKWARD,
            decides=n == 0,
            published=Published("T", str(n), n - 20.0, None, None, "opposite"),
        )
        for n in range(45)
    ]
    nodes = [DrawnNode("embedding", -1, 0, ""), DrawnNode("logit", 2, 0, AWKWARD)]
    claim = replace(
        first,
        hypothesis=AWKWARD,
        effects=effects,
        heat_maps=[HeatMap(AWKWARD, AWKWARD, ("a", "b"), ["1"], ["2"], [[0.0]], (0, 0))],
        drawings=[GraphDrawing(AWKWARD, AWKWARD, [AWKWARD], nodes, [DrawnEdge(0, 1, -1.0)])],
    )
    study = report.study | {"published": {"source": AWKWARD}}
    return replace(report, claims=[claim, *report.claims[1:]], study=study)


def test_the_latex_compiles_with_its_figures_and_text_stays_text(awkward, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    files = Renderings(awkward)
    (tmp_path / "figures").mkdir()
    for name in files.names(["tex", "pdf"]):
        (tmp_path / name).write_bytes(files.made(name))
    (tmp_path / "paper.tex").write_text(DOCUMENT)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    log = done.stdout.decode(errors="replace").replace("\n", "")
    assert (done.returncode, "(/etc/hostname" in log) == (0, False), log[-2000:]
    assert len(set(re.findall(r"figures/(\d+)-", log))) == len(files.names(["pdf"])) > 5


@given(st.text() | st.sampled_from(HOSTILE))
def test_no_text_brings_a_command_of_its_own_into_latex(text):
    ours = (
        r"\\[&%$#_{}]|\\(text[a-z]+|S|fi)\{\}|\$(-|\\times|\\pm)\$|\\ifdefined\\Umathchar .\\else"
    )
    assert not re.search(r"[\\&%$#_^{}~\x00-\x1f]", re.sub(ours, "", latex.escaped(text)))


def test_each_figure_is_a_pdf_and_an_svg_that_hold_the_reports_numbers(awkward):
    files = Renderings(awkward)
    assert [name[:-4] for name in files.names(["pdf"])] == [n[:-4] for n in files.names(["svg"])]
    assert all(b"/FontFile2" in files.made(name) for name in files.names(["pdf"]))
    texts = [t for n in files.names(["svg"]) for t in ElementTree.XML(files.made(n)).itertext()]
    assert AWKWARD.replace("\x00", "\N{REPLACEMENT CHARACTER}") in texts
    for effect in (e for claim in awkward.claims for e in claim.deciding_effects):
        change = effect.control.feature_change if effect.control else effect.estimate
        assert any(text.startswith(f"{change:+z.2f}") for text in texts)
    again = Renderings(awkward)
    assert all(files.made(name) == again.made(name) for name in files.names(FORMATS))


def test_what_cannot_be_tested_has_no_interval_and_says_why(written):
    claims = {claim.claim: claim for claim in read_report(written).claims}

    def charts(name, **changes):
        effects = [replace(effect, **changes) for effect in claims[name].effects]
        return figures.of_a_claim(replace(claims[name], effects=effects))

    for name in ("switch_signature", "dose_response"):
        for changes, has_bars in (({}, True), ({"clusters": 4, "n": 4}, False)):
            chart = charts(name, **changes)[0]
            assert any(stroke.width == 2 for stroke in shapes_of(chart, Stroke)) == has_bars
            assert ("95% interval" in [said for _, said in chart.key]) == has_bars
    [ranked] = charts("random_ablation", clusters=4, n=4)
    assert ranked.bands[0].remark == "too few to test, 4 rows"
    [silent] = charts("switch_signature", fired_rows=0, estimate=0.0)
    assert (shapes_of(silent, Pin), silent.bands[0].value) == ([], "")
    printed = [each.text for each in shapes_of(charts("recurrence", fired_rows=0)[-1], Lettering)]
    assert "never fired" in printed
    assert not [text for text in printed if re.match(r"[+-]\d", text)]


@given(st.lists(st.floats(-1e9, 1e9).map(lambda value: round(value, 9)), min_size=1))
def test_an_axis_holds_its_values_and_has_a_few_ticks(values):
    ruler = Ruler.around([0, *values])
    assert all(0 < ruler(value) < 1 for value in values)
    assert (2 <= len(ruler.ticks) <= 6, 0 in ruler.ticks) == (True, True)


def test_the_methods_follow_the_study_and_the_provenance(written):
    report = read_report(written)
    study = report.study | {
        "statistics": report.study["statistics"] | {"resamples": 4321, "level": 0.01},
        "decoding": report.study["decoding"] | {"temperature": 0.7, "samples": 3},
    }
    origin = replace(report.provenance, model="some/model", model_revision="0123456789abcdef")
    text = methods(replace(report, study=study, provenance=origin))
    for expected in (
        f"We tested {len(report.claims)} claims",
        "some/model (revision 0123456789, float32)",
        "4,321 resamples",
        "At a level of 0.01",
        "3 samples for each prompt at temperature 0.7",
        "random directions; at least 39 draws",
        "it leaves out 6 of the study's",
    ):
        assert expected in text
    assert "Decoding was greedy" in methods(report)


def test_a_users_figures_are_never_overwritten_and_an_edited_one_is_kept(
    written, command, tmp_path
):
    drawn, render = tmp_path / "figures", ("render", written, "--out", tmp_path, "--format=svg")
    drawn.write_text("Mine.")
    status, output = command(*render)
    assert (status, "causalcheck wrote" in " ".join(output.split())) == (2, True)
    drawn.unlink()
    assert command(*render)[0] == 0
    first, second, *_ = sorted(drawn.iterdir())
    first.write_bytes(edited := first.read_bytes().replace(b"Helvetica", b"Times"))
    (drawn / "1-mine.svg").write_text("Mine.")
    assert command(*render)[0] == 0
    assert (tmp_path / "earlier-reports/renderings/figures" / first.name).read_bytes() == edited
    second.write_text("Mine.")
    assert command(*render)[0] == 2
    assert second.read_text() == (drawn / "1-mine.svg").read_text() == "Mine."

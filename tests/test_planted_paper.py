"""The paper's other claims, run through pytest on a planted switch among decoys."""

import re
import shutil

import pytest

import planted


@pytest.fixture
def paper(run, planted_study):
    study = planted_study.with_name("paper.toml")
    return lambda *arguments, **keys: run(*arguments, study=study, **keys)


def by_test(result):
    verdicts = {}
    for claim in result.report["claims"]:
        verdicts.setdefault(re.search(r"::test_(\w+)", claim["id"])[1], set()).add(claim["verdict"])
    return verdicts


def test_a_planted_switch_passes_every_claim_and_its_decoys_together_do_nothing(paper):
    result = paper()
    verdicts = by_test(result)
    assert verdicts.pop("the_others_together_are_a_switch") == {"refuted"}
    assert verdicts == {test: {"supported"} for test in verdicts}
    assert (len(verdicts), result.status) == (20, 0)

    counts, recurrent = result.claim("some_features_recur")["tables"]
    assert counts["rows"] == [
        ["en2fr_en", "6", "5", "6", "5"],
        ["de2fr_en", "5", "4", "5", "4"],
        ["intersection", "5", "4", "5", "4"],
    ]
    found = {f"(1, {index})": ["yes", "yes"] for index in (*planted.DECOYS, planted.PLANTED)}
    found[f"(1, {planted.FICKLE})"] = ["no", "yes"]  # consistent whenever it does fire
    assert {row[0]: row[1:3] for row in recurrent["rows"]} == found
    assert (
        "Of 4 features, the estimates meet that criterion for the study's (1, 7)."
        in result.claim("alone_is")["reason"]
    )
    assert "(1, 3) amplified" in [e["name"] for e in result.claim("comes_near")["effects"]]
    [control] = result.claim("ablating_beats_matched_features[en2fr")["effects"]
    assert (control["p"], len(control["control"]["draw_changes"])) == (1 / 40, 39)
    assert "(1, 7)" not in control["control"]["draw_changes"]

    again = paper().report
    assert (again["claims"], again["work"]["generated_tokens"]) == (result.report["claims"], 0)
    alone = paper("-k", "transfer or de2fr", "--claims-cache=other").report["claims"]
    assert all(claim in again["claims"] for claim in alone)
    assert [claim["setting"] for claim in alone if claim["claim"] == "transfer"] == [None, None]
    plan = paper("--claims-plan").output
    assert re.search(
        r"Discovery of features, in \d+ layers?: stored\n  The settings below: stored", plan
    )


def test_two_workers_give_the_same_verdicts_from_the_same_work(paper):
    selection = "-k", "not random_ablation"
    serial = paper(*selection, "--claims-cache=serial").report
    parallel = paper(*selection, "-n", "2", fresh_process=True).report
    assert parallel["claims"] == serial["claims"]
    assert parallel["work"]["generated_tokens"] == serial["work"]["generated_tokens"]


@pytest.mark.parametrize(
    ("rival", "claim"),
    [(planted.DECOYS[0], "recurrence"), (planted.NON_CORE, "non_core")],
)
def test_a_second_switch_refutes_the_claim_that_there_is_one(paper, tmp_path, rival, claim):
    saes = planted.save_sae(tmp_path / "saes", rival)
    assert paper(dictionaries__sae=saes, claims__declared=claim).verdicts == ["refuted"]


def test_a_matched_feature_that_does_as_much_defeats_the_control(paper, tmp_path):
    saes = planted.save_sae(tmp_path / "saes", rival=planted.DECOYS[0])
    [claim] = paper("-k", "en2fr and ablating_beats_matched", dictionaries__sae=saes).report[
        "claims"
    ]
    assert (claim["verdict"], claim["effects"][0]["p"]) == ("inconclusive", 2 / 40)


@pytest.mark.parametrize(
    ("index", "stage"), [(planted.NON_CORE, "de2fr_en (stage 1)"), (planted.FICKLE, "(stage 2)")]
)
def test_a_feature_that_discovery_drops_is_refuted_with_the_stage(paper, index, stage):
    [claim] = paper("-k", "found_again", feature__index=index).report["claims"]
    assert claim["verdict"] == "refuted"
    assert stage in claim["reason"]


@pytest.mark.parametrize(
    ("ending", "keys", "verdict", "fired"),
    [
        ("hard", {}, "refuted", 24),  # it rises from nothing
        ("hard", {"feature__index": planted.DECOYS[0]}, "inconclusive", 24),  # nothing to lose
        ("easy", {}, "supported", 24),
        ("?", {}, "supported", 0),
        ("?", {"feature__index": planted.NON_CORE}, "inconclusive", 0),  # it moves nothing at all
        ("?", {"tasks__summarization__rows": 19}, "inconclusive", 0),
        # It could fire on one row in eight, and these rows would not show it.
        ("?", {"statistics__smallest_effect__summarization": 0.03}, "inconclusive", 0),
    ],
)
def test_specificity_counts_silence_only_for_an_edit_that_works(
    paper, planted_study, tmp_path, ending, keys, verdict, fired
):
    folder = shutil.copytree(planted_study.with_name("summaries"), tmp_path / "summaries")
    if ending == "?":  # the model chatters there, so let that score
        text = (folder / "en.jsonl").read_text()
        (folder / "en.jsonl").write_text(re.sub('"Je[^"]*"', f'"{planted.CHATTER}"', text))
    keys = keys | {"tasks__summarization__templates__en": f"Sum up {{text}} {ending}"}
    [claim] = paper("-k", "specificity", tasks__summarization__path=folder, **keys).report["claims"]
    assert (claim["verdict"], claim["effects"][-1]["fired_rows"]) == (verdict, fired)


def test_gains_that_come_only_at_high_doses_refute_the_peak(paper):
    keys = {"dose_response__peak": "1.1,1.2", "dose_response__high": "2"}
    [claim] = paper("-k", "dose and en2fr", **keys).report["claims"]
    assert claim["verdict"] == "refuted"
    assert "gains more than 12 chrF++ points further for ×2 against ×1.2" in claim["reason"]


def test_a_template_without_the_effect_is_noticed(paper):
    templates = '["To {target} from {source} {text}", "{text} ?"]'
    [claim] = paper("-k", "template and en2fr", prompts__templates__en=templates).report["claims"]
    assert claim["verdict"] == "inconclusive"
    assert "In 2 of 4 variants, the verdict is the same" in claim["reason"]


def test_too_few_matched_features_are_an_error_of_that_control_alone(paper):
    result = paper("-k", "ablating_beats and en2fr", controls__draws=60)
    assert (result.verdicts, result.status) == (["error", "supported"], 1)
    assert "needs 60 draws, and there are only 55 matched features" in result.output


def test_claims_keep_to_their_scope(paper):
    scope = "{dose_response={settings=['de2fr_en'], limit=24}, transfer={settings=['fr2de_en']}}"
    result = paper("-k", "dose or transfer", claims__scope=scope)
    [claim] = result.report["claims"]
    assert (claim["setting"], {effect["n"] for effect in claim["effects"]}) == ("de2fr_en", {24})
    assert "has nothing to run for transfer" in result.output


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"discovery": "none"}, "Add [discovery]"),
        ({"data__discovery_rows": 0}, "Set data.discovery_rows"),
        ({"discovery__layers": "1,2"}, "layer_2"),
        ({"tasks__summarization__path": "absent"}, "absent is not a folder"),
        (
            {"metrics__language_id": "fasttext", "metrics__fasttext": "absent"},
            "absent is not a file",
        ),
        ({"metrics__second_quality": "comet", "metrics__comet": "."}, "has no hparams.yaml"),
        ({"published": "{source='A paper', effects='absent.csv'}"}, "absent.csv: No such file"),
    ],
)
def test_what_a_later_claim_lacks_is_found_before_any_generation(paper, keys, message, monkeypatch):
    monkeypatch.setattr("causalcheck.engine.Model.stream", None)
    declared = "discovery,metric_agreement,task_specificity,initiation"
    result = paper(claims__declared=declared, **keys)
    assert (result.status, set(result.verdicts)) == (1, {"error"})
    assert result.output.count(message) >= 1
    assert "Traceback" not in result.output


def test_a_feature_that_was_picked_from_several_needs_as_many_times_the_draws(paper):
    rule = '{settings="en2fr_en", layers=[0, 1], features_per_layer=0, other_tasks=["{text} ?"]}'
    result = paper("-k", "ablating_beats_random and en2fr", feature="none", selection=rule)
    [effect] = result.report["claims"][0]["effects"]
    control = effect["control"]
    assert (control["picked_from"], len(control["draw_changes"])) == (2, 78)
    assert (effect["verdict"], effect["p"]) == ("supported", 2 / 80)
    assert result.verified()

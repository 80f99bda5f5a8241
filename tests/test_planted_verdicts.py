"""A claim that cannot fail is a defect, and so is one that cannot pass. Each does both here."""

import json
import re
from dataclasses import dataclass, field

import pytest

import planted
import planted_entities
from runs import CLAIMS

SWITCH_CLAIMS = [
    "ablating_lowers_quality",
    "amplifying_raises_quality",
    "ablating_raises_non_translation",
    "amplifying_lowers_non_translation",
    "ablating_lowers_quality_across_settings",
    "amplifying_raises_quality_across_settings",
    "gains_peak_at_a_moderate_dose",
    "ablating_beats_matched_features",
    "ablating_beats_random_directions",
    "amplifying_beats_matched_features",
    "amplifying_beats_random_directions",
    "effects_survive_each_template_alone",
    "effects_survive_the_other_edit_position",
    "one_feature_alone_is_a_switch",
    "no_other_feature_comes_near",
]
RECURRING = ["some_features_recur", "the_feature_is_found_again"]
AGREEING = ["metrics_agree_on_ablating", "metrics_agree_on_amplifying"]
AUDIT = ["signature", "dose", "random_directions", "matched_features"]
NECESSARY = [
    "own_features_induce_the_fact",
    "own_features_beat_the_disjoint_control",
    "a_sparse_top_set_beats_draws_picked_alike",
]
LEAKING = [
    "large_doses_leak",
    "leakage_beats_random_edits",
    "small_doses_steer_and_large_ones_destroy",
]
SHARED = [
    "shared_features_do_no_more_than_random_ones",
    "shared_features_concentrate_in_some_layers",
]
ACROSS_LANGUAGES = ["the_working_range_is_narrower", "matching_positions_keep_the_answer"]
STEERING = [
    "steering_has_its_effect",
    "the_opposite_strength_reverses_it",
    "the_effect_grows_with_the_strength",
    "it_beats_random_vectors",
    "it_has_no_side_effect",
    "projecting_it_out_moves_the_metric_the_other_way",
]
CIRCUIT = ["necessary", "sufficient", "beats_random_sets"]
EXPERIMENT = ["intervention", "control", "published_share"]
SOURCE = [
    "unedited_probabilities",
    "steered_probabilities",
    "ablations",
    "feature_counts",
    "shared_feature_counts",
    "attribution_edges",
]
INHIBITED = [
    "unknown_entities_have_more_inhibitory_edges",
    "unknown_entities_have_a_larger_greatest_weight",
]
FAITHFUL = [
    "a_computed_graphs_features_beat_others_picked_for_the_target",
    "a_graphs_edges_predict_ablations",
]


@dataclass
class Planted:
    study: str
    supported: list = field(default_factory=list)
    refuted: list = field(default_factory=list)
    keys: dict = field(default_factory=dict)
    """Study keys. A value that starts with @ is a path in the planted folder."""


def entities(transcoders, supported=(), refuted=(), **keys):
    keys = {f"entities__{key}": value for key, value in keys.items()}
    keys["transcoders__source"] = f"@{transcoders}"
    return Planted("entities", list(supported), list(refuted), keys)


def graphs(transcoders, supported=(), refuted=(), pairs="@plain.csv"):
    keys = {"languages": '["en"]', "smallest_effect__inhibitory_edges": 5, "pairs": pairs}
    return entities(transcoders, supported, refuted, **keys)


def source(values):
    return {"source__pairs": "@pairs.csv", "source__values": values, "source__shared_among": "0,1"}


CASES = {
    "a switch": Planted(
        "paper",
        [*SWITCH_CLAIMS, *RECURRING, *AGREEING, "amplifying_leaves_the_task_unchanged"],
        ["the_others_together_are_a_switch"],
    ),
    "a decoy": Planted(
        "paper",
        ["the_others_together_are_a_switch"],
        SWITCH_CLAIMS,
        {"feature__index": planted.DECOYS[0]},
    ),
    "no feature is active enough": Planted(
        "paper", refuted=RECURRING, keys={"discovery__mean_activation": 100}
    ),
    "characters and words at odds": Planted(
        "paper", refuted=AGREEING, keys={"data__path": "@odds.csv"}
    ),
    "the switch acts on summaries": Planted(
        "paper",
        refuted=["amplifying_leaves_the_task_unchanged"],
        keys={"tasks__summarization__templates__en": "Sum up {text} hard"},
    ),
    "an audit of the switch": Planted("audit", [*AUDIT, "side_effects"]),
    "an audit of the wrong way round": Planted(
        "audit",
        refuted=[*AUDIT, "side_effects"],
        keys={"tasks__french__expect": "less", "tasks__other__prompt": "{prompt}"},
    ),
    "a circuit": entities(
        "circuit",
        [*NECESSARY, "known_entities_get_their_answer"],
        [
            *LEAKING,
            "own_features_do_no_more_than_random_ones",
            "unknown_entities_activate_more_features",
        ],
    ),
    "a leaky circuit": entities("leaky", [*LEAKING, ACROSS_LANGUAGES[0]], ACROSS_LANGUAGES[1:]),
    "two languages alike": entities(
        "leaky",
        ACROSS_LANGUAGES[1:],
        ACROSS_LANGUAGES[:1],
        pairs="@alike.csv",
        smallest_effect__working_doses=1,
    ),
    "inert features": entities(
        "inert", ["own_features_do_no_more_than_random_ones"], NECESSARY, smallest_effect__answer=1
    ),
    "the twin is the one that is known": entities(
        "circuit",
        ["unknown_entities_activate_more_features"],
        ["known_entities_get_their_answer"],
        pairs="@swapped.csv",
        smallest_effect__features_per_token=0.1,
        smallest_effect__answer=0.05,
    ),
    "a circuit with wrong facts": entities(
        "circuit", ["steering_follows_confidence_not_truth"], pairs="@wrong.csv"
    ),
    "features that hold the facts that the model has wrong": entities(
        "contrary", refuted=["steering_follows_confidence_not_truth"], pairs="@wrong.csv"
    ),
    "idle shared features": entities("sharing", SHARED, shared_layers=0),
    "needed shared features": entities("guarding", refuted=SHARED, shared_layers=1),
    "a true graph": entities(
        "circuit", ["a_graphs_features_beat_the_disjoint_control"], graphs__g="@true.json"
    ),
    "a graph of idle features": entities(
        "circuit", refuted=["a_graphs_features_beat_the_disjoint_control"], graphs__g="@idle.json"
    ),
    "a twin with more inhibition": graphs("inhibiting", INHIBITED, pairs="@plain-swapped.csv"),
    "a twin with less": graphs("inhibiting", refuted=INHIBITED),
    "faithful transcoders": graphs("faithful", FAITHFUL),
    "unfaithful transcoders": graphs("unfaithful", refuted=FAITHFUL),
    "a steering vector": Planted("steering", STEERING),
    "a steering vector the wrong way round, and too strong": Planted(
        "steering", refuted=STEERING, keys={"tasks__french__expect": "less", "search__strengths": 2}
    ),
    "two models that hear it": Planted(
        "steering",
        ["it_works_in_every_model"],
        keys={"models__a__name": "@hearing", "models__b__name": "@hearing"},
    ),
    "one of two that does not": Planted(
        "steering",
        refuted=["it_works_in_every_model"],
        keys={"models__a__name": "@hearing", "models__b__name": "@deaf"},
    ),
    "the S-inhibition heads": Planted("circuit", [*CIRCUIT, "leaves_other_tasks_alone", "scan"]),
    "a head that works against the task": Planted(
        "circuit",
        refuted=[*CIRCUIT, "scan"],
        keys={
            "component__heads": "10.7,11.10",
            "scan": "{of='mlps', positions='giver+3'}",
        },
    ),
    "the first MLP, which every task needs": Planted(
        "circuit", refuted=["leaves_other_tasks_alone"], keys={"component__mlps": 0}
    ),
    "a paper's experiment": Planted("experiment", EXPERIMENT),
    "the same, with the wrong heads": Planted(
        "experiment", refuted=EXPERIMENT, keys={"components__mine__heads": "10.7,11.10"}
    ),
    "true published values": entities("sharing", SOURCE, **source("@true.csv")),
    "false published values": entities("sharing", refuted=SOURCE, **source("@false.csv")),
}


def bundled_claims():
    files = CLAIMS.glob("test_*.py")
    return [
        name for f in files for name in re.findall(r"(?m)^def test_(\w+)", f.read_text("utf-8"))
    ]


@pytest.mark.parametrize("verdict", ["supported", "refuted"])
def test_every_bundled_claim_has_a_planted_case_of_each_verdict(verdict):
    covered = {name for case in CASES.values() for name in getattr(case, verdict)}
    assert sorted(covered) == sorted(bundled_claims())


@pytest.fixture(scope="module")
def entity_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("entities")
    english, save = planted_entities.ENGLISH, planted_entities.save_pairs
    save(folder / "alike.csv", en=english, fr=english)
    save(folder / "wrong.csv", moved=1, en=english, fr=english)
    swapped = english[0], "Nobody{number}", "{name}"
    save(folder / "swapped.csv", en=swapped, fr=swapped)
    save(folder / "plain.csv", en=("{entity} lives in", "{name}", "Nobody"))
    save(folder / "plain-swapped.csv", en=("{entity} lives in", *swapped[1:]))

    for name, feature in (("true", 0), ("idle", planted_entities.PAIRS)):
        paris = planted_entities.VOCABULARY.index("Paris")
        nodes = [
            {"node_id": f"0_{feature}_1", "feature_type": "cross layer transcoder"},
            {"node_id": f"3_{paris}_3", "feature_type": "logit", "is_target_logit": True},
        ]
        metadata = {"prompt": "<eos> E0 lives in", "prompt_tokens": ["<eos>", "E0", "lives", "in"]}
        graph = {"metadata": metadata, "nodes": nodes, "links": []}
        (folder / f"{name}.json").write_text(json.dumps(graph))

    # By design the known entity's city is likely and its twin's is not, whatever inert features do.
    values = {"known,": 90, "boosted,2": 0, "ablated,": 90}
    values |= {
        "own_features,": 1 + planted_entities.SHARED,
        "shared_features,2": planted_entities.SHARED,
    }
    # Next to nothing inhibits, and the greatest weight is that of the city, about 14.
    for side in ("known", "unknown"):
        values |= {f"{side}_inhibitory_edges,": 0, f"{side}_greatest_weight,": 14}
    for name, error in (("true", 0), ("false", 20)):
        rows = [f"0,en,{quantity},{value + error},10" for quantity, value in values.items()]
        header = "pair,language,quantity,at,published,tolerance"
        (folder / f"{name}.csv").write_text("\n".join([header, *rows]))
    return planted_entities.save_study(folder)


@pytest.mark.parametrize("name", CASES)
def test_a_planted_case(run, planted_study, entity_study, circuit_study, name):
    case = CASES[name]
    near = {"entities": entity_study, "circuit": circuit_study, "experiment": circuit_study}
    study = near.get(case.study, planted_study)
    study = study if case.study == "entities" else study.with_stem(case.study)
    keys = {
        key: study.with_name(value[1:]) if str(value).startswith("@") else value
        for key, value in case.keys.items()
    }
    expected = dict.fromkeys(case.supported, "supported") | dict.fromkeys(case.refuted, "refuted")
    # One setting or language is enough, but for the claims that span them.
    selection = " or ".join(f"test_{claim}{'[' * (claim in EXPERIMENT)}" for claim in expected)
    selection = f"({selection}) and not de2fr and (not [fr] or narrower or position)"
    result = run("-k", selection, study=study, **keys)
    found = {re.search(r"::test_(\w+)", c["id"])[1]: c for c in result.report["claims"]}
    reasons = [
        found[claim]["reason"] for claim in expected if found[claim]["verdict"] != expected[claim]
    ]
    assert {claim: found[claim]["verdict"] for claim in expected} == expected, reasons
    assert result.verified()

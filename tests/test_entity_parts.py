"""Pairs, spans, the kinds of token, and the source's protocol."""

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from causalcheck.engine import (
    CausalcheckError,
    FeatureSet,
    Lab,
    Shared,
    Source,
    judge_concentration,
    load_study,
)
from causalcheck.engine.papers.entities.case import EntityPrompt, equal_sized
from causalcheck.engine.papers.entities.pairs import Pair, read_pairs
from causalcheck.engine.papers.entities.vocabulary import KINDS, Vocabulary, scripts_of

import planted_entities
from oracle import Oracle

HEADER = "id,language,relation,prompt,known,unknown,answer\n"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "1,de,home,x {entity} y,A,B,C\n1,en,home,The {entity} is in,Louvre,Zorb,Paris",
        "\ufeffMy pairs\r\nID;Language;Relation;Prompt;Known;Unknown;Answer\r\n"
        "1;English;home;The {entity} is\u00a0in ; Louvre;Zorb; Paris\r\n\r\n",
    ],
)
def test_pairs_are_read_as_people_save_them(tmp_path, text):
    (tmp_path / "pairs.csv").write_bytes(text.encode())
    expected = Pair("1", "home", "The ", "Louvre", "Zorb", " is in", " Paris")
    assert read_pairs(tmp_path / "pairs.csv", "en").pairs == [expected]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,en,r,It is in,A,B,C", "line 2 needs {entity} once"),
        ("1,en,r,{entity} is,A,A,C", "two different entities"),
        ("1,en,r,{entity} is,A,,C", "line 2 has no unknown"),
        ("1,en,r,{entity} is,A,B,C\n1,EN,r,{entity} is,D,E,F", "line 3 repeats the id '1'"),
        ("1,de,r,{entity} ist,A,B,C", "no usable pair in 'en'"),
    ],
)
def test_a_bad_pair_is_named(tmp_path, rows, message):
    (tmp_path / "pairs.csv").write_text(HEADER + rows)
    with pytest.raises(CausalcheckError, match=message):
        read_pairs(tmp_path / "pairs.csv", "en")


def test_bmlamas_cloze_facts_become_aligned_pairs(public_data):
    english, arabic = (read_pairs(public_data / "bmlama", code) for code in ("en", "ar"))
    assert [len(each.pairs) + each.unusable for each in (english, arabic)] == [6792, 6792]
    first = english.pairs[0]
    assert (first.before + first.known + first.after, first.answer) == (
        "Charles II of Spain was born in",
        " Madrid",
    )
    assert (len(first.wrong_answers), arabic.pairs[0].id, arabic.pairs[0].answer) == (
        9,
        first.id,
        " مدريد",
    )
    for pair in english.pairs[:300]:
        assert pair.known != pair.unknown
        assert sorted(pair.known.lower()) == sorted(pair.unknown.lower())


def test_the_shipped_pairs_cover_several_relations_in_each_language():
    rules = load_study("gemma2-entities").entities
    files = [read_pairs(rules.pairs, language).pairs for language in ("en", "ar", "fr")]
    assert len({tuple((pair.id, pair.relation) for pair in pairs) for pairs in files}) == 1
    assert len(files[0]) - rules.discovery_pairs >= 60
    assert len({pair.relation for pair in files[0]}) == 6


def prompt(before, entity, after):
    length = 1 + before + entity + after
    active = FeatureSet.of([(0, position, position, 1.0) for position in range(1, length)])
    return EntityPrompt(
        "", tuple(range(length)), range(1 + before, 1 + before + entity), (), active
    )


PROMPTS = st.builds(prompt, st.integers(0, 3), st.integers(1, 6), st.integers(1, 4))


@given(PROMPTS, PROMPTS)
def test_by_span_entity_meets_entity_and_last_meets_last(source, target):
    came_from = {
        position: index for _, position, index, _ in target.take(source.active, source, "span")
    }
    assert all(
        (to in target.entity) == (origin in source.entity) for to, origin in came_from.items()
    )
    assert came_from[target.entity[-1]] == source.entity[-1]
    assert came_from[len(target.tokens) - 1] == len(source.tokens) - 1
    assert list(source.take(source.active, source, "span")) == list(source.active)
    by_index = target.take(source.active, source, "index")
    assert len(by_index) == min(len(source.tokens), len(target.tokens)) - 1


@given(st.integers(0, 20))
def test_a_disjoint_control_is_disjoint_and_has_room_to_vary(size):
    active, random = prompt(0, 10, 10).active, np.random.default_rng(0)
    whole = active.sample(size, random)
    target, pool = equal_sized(whole, active, random)
    assert (len(target - whole), len(pool - whole)) == (0, 20 - size)
    assert len(target) == min(size, len(pool) // 2)


@pytest.mark.parametrize(
    ("language", "prompts", "kinds"),
    [
        (
            "en",
            "Jordan plays the sport of",
            {
                "own": [
                    " basketball",
                    " the",
                    " of",
                    " Paris",
                    " against",
                    " Germany",
                    " Madrid",
                    "ing",
                ],
                "other language": [" gegen", " pentru", " voor"],
                "other script": [" كرة", "робнее", "猫"],
                "byte fragment": ["\ufffd", " \ufffd"],
                "no language": ["", "\n", " 1998", "..."],
            },
        ),
        (
            "ar",
            "يلعب رياضة كرة القدم في دبي و X",
            {"own": [" كرة", "ا"], "other script": [" contra", " a"]},
        ),
        ("am", "ሰላም", {"own": ["ሰላምታ"], "other script": [" gegen"]}),
        ("ja", "東京はどこですか", {"own": ["です", "コーヒー"], "other script": [" the"]}),
    ],
)
def test_each_token_has_one_kind(language, prompts, kinds):
    texts = [text for each in kinds.values() for text in each]
    vocabulary = Vocabulary.identify(texts, load_study().entities.identify)
    found = [[*KINDS, "own"][kind] for kind in vocabulary.kinds(language, scripts_of([prompts]))]
    assert found == [kind for kind, each in kinds.items() for _ in each]


@pytest.mark.parametrize(
    ("count", "inside", "layers", "verdict"),
    [
        (30, 22, [4, 5], "supported"),
        (30, 17, [4, 5], "inconclusive"),
        (30, 11, [4, 5], "refuted"),
        (19, 19, [4, 5], "inconclusive"),
        (30, 22, [0, 5], "inconclusive"),  # every common feature is in those layers too
        (4000, 2100, [4, 5], "refuted"),  # significant, but only 2.5 points
    ],
)
def test_concentration_is_a_hypergeometric_test(count, inside, layers, verdict):
    common = FeatureSet.of([(layer, 0, i, 1.0) for layer in (0, 5) for i in range(2 * count)])
    shared = common[common.index < np.where(common.layer == 5, inside, count - inside)]
    judgement = judge_concentration(Shared(common.keys, shared.keys), layers, 5, 0.05)
    assert judgement.verdict == verdict
    if odds := judgement.odds:
        assert odds.p_fails == pytest.approx(scipy.stats.binom.cdf(inside, count, 0.55))
        p = scipy.stats.hypergeom.sf(inside - 1, 4 * count, 2 * count, count)
        assert (odds.p_holds, p < 0.05) == (1, count > 30) or odds.p_holds == pytest.approx(p)


@pytest.fixture
def lab_with(tmp_path):
    study = planted_entities.save_study(tmp_path)
    return lambda *keys: Lab(load_study(study, keys), tmp_path / "store").entities


def test_an_entity_at_token_0_is_refused_since_its_features_would_be_lost(lab_with):
    with pytest.raises(CausalcheckError, match=r"set entities\.prefix"):
        lab_with("entities.prefix=none").check()


def test_random_edits_have_the_same_layers_positions_and_norms(lab_with):
    case = lab_with().cases("en")[0]
    features, norms = case.carried(case.known, "span"), case.transcoders[0].W_dec.norm(dim=-1)
    draws = [case.scrambled(features, draw) for draw in range(20)]
    [(_, position, index, value)] = features
    for [(_, other_position, other, other_value)] in draws:
        assert (other_position, other != index) == (position, True)
        assert other_value * norms[other] == pytest.approx(value * norms[index])
    assert len({int(draw.index[0]) for draw in draws}) > 15


def test_outcomes_agree_with_plain_transformers(lab_with, tmp_path):
    lab, oracle = lab_with(), Oracle(tmp_path / "model")
    case = lab.cases("en")[0]
    [(_, _, index, value)] = features = case.carried(case.known, "span").scaled(2)
    [outcome] = lab.outcomes([case.unknown.probe(features)], "en", "")

    def log_p(move):
        def edit(module, inputs, output):
            output[0, 1] += move.to(output)

        with torch.no_grad(), oracle.model.model.layers[0].register_forward_hook(edit):
            ids = torch.tensor([case.unknown.tokens], device=oracle.model.device)
            return oracle.model(ids).logits[0, -1].log_softmax(-1).cpu().double()

    before, after = (log_p(v * case.transcoders[0].W_dec[index]) for v in (0, value))
    assert outcome.answer == pytest.approx(float(after[case.unknown.answer[0]]), abs=1e-5)
    with torch.no_grad():
        ids = torch.tensor([case.known.tokens], device=oracle.model.device)
        either = (oracle.model(ids).logits[0, -1].softmax(-1).cpu() + before.exp()) / 2
    assert outcome.kl == pytest.approx(scipy.stats.entropy(after.exp(), either), rel=1e-4)
    assert outcome.entropy == pytest.approx(scipy.stats.entropy(after.exp()), rel=1e-4)
    assert outcome.leaked == pytest.approx(100 * float(after[7:9].exp().sum()), rel=1e-2)


def test_a_published_value_is_compared_within_its_tolerance(lab_with, tmp_path):
    case = lab_with().cases("en")[0]
    [known] = lab_with().outcomes([case.known.probe()], "en", "")
    rows = [
        f"{case.pair.id},en,known,,{known.tracked + 1},2",
        f"{case.pair.id},en,ablated,,{known.tracked},2",
        f"{case.pair.id},en,own_features,,1,0",
        f"{case.pair.id},fr,dropped_features,,1,0",
        f"{case.pair.id},en,random_drop,3,50,",
    ]
    (tmp_path / "values.csv").write_text(
        "\n".join(["pair,language,quantity,at,published,tolerance", *rows])
    )
    source = Source(
        lab_with(
            f"entities.source.pairs={tmp_path}/pairs.csv",
            f"entities.source.values={tmp_path}/values.csv",
        )
    )
    verdicts = [source.judge([row.split(",")[2]]).verdict for row in rows]
    assert verdicts == ["supported", "refuted", "supported", "refuted", "inconclusive"]

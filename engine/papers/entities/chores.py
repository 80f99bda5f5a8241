"""What the claims about entities cost, for --claims-plan."""

from collections.abc import Collection, Mapping

from causalcheck.engine.papers.entities.pairs import read_pairs
from causalcheck.engine.papers.entities.sections import EntitySection, EntityStudy
from causalcheck.engine.run import cost
from causalcheck.engine.run.cost import Chore, Effort
from causalcheck.engine.run.outlook import Outlook
from causalcheck.engine.sizes import FP32, GEMMA_SCOPE_FEATURES, Dimensions

KNOWN = 0.5
"""The share of the facts that a model knows. Most claims run on those alone."""
WRONG_ANSWERS = 10
"""That are tried for each pair."""
ACTIVE = 40
"""Features a layer and token, of published transcoders. It is about Gemma Scope's mean."""
GRAPHS_A_PAIR = {"entity_inhibition": 2, "entity_graph": 1}
ON_EVERY_PAIR = "entity_separation", "cross_lingual_leakage", *GRAPHS_A_PAIR
SOURCE_PAIRS = 8


def probes_a_pair(rules: EntitySection, draws: int) -> Mapping[str, int]:
    """By claim, its runs of the model. Any other is taken for an edit and its control."""
    doses = len(rules.doses)
    return {
        "entity_separation": 2,
        "entity_sufficiency": 6 + WRONG_ANSWERS,
        "entity_calibration": 2 * doses,
        "entity_position": 4,
        "cross_lingual_leakage": 3 * doses + draws,
        "entity_inhibition": 2,
        "entity_graph": 2 + draws + rules.predicted_features,
        "entity_ablation": 2 * (1 + draws),
    }


def entity_chores(outlook: Outlook, study: EntityStudy, units: Collection[str]) -> list[Chore]:
    claims = {(c.name, c.parameter) for c in outlook.pending.claims if c.over in units}
    rules, section, model = study.entities, study.transcoders, outlook.model
    assert rules is not None
    assert section is not None
    if not claims:
        return [Chore("The claims about entities", is_stored=True)]
    pairs = {code: read_pairs(rules.pairs, code).pairs for code in rules.languages}
    length = {
        code: outlook.tokens([p.before + p.unknown + p.after + p.answer for p in each])
        for code, each in pairs.items()
    }
    effort, draws, graphs = Effort(), study.controls.draws, dict[str, float]()
    for name, language in claims:
        code = language if language in pairs else rules.languages[0]
        count = min(len(pairs[code]) - rules.discovery_pairs, rules.limit or len(pairs[code]))
        cases = count if name in ON_EVERY_PAIR else KNOWN * count
        if language not in pairs:  # a graph has one prompt, and the source a few pairs
            cases = 1 if language else SOURCE_PAIRS
        cases = min(cases, study.scope_of(name)[1] or cases)
        probes = cases * probes_a_pair(rules, draws).get(name, 1 + draws)
        # Claims share the graph of a prompt.
        graphs[code] = max(graphs.get(code, 0), cases * GRAPHS_A_PAIR.get(name, 0))
        # Features are set at most layers and tokens of a prompt, so probes share next to nothing.
        effort += cost.scoring(probes, length[code], predictions=2, is_edited=False)

    layers = len(section.ids or section.layers) or model.layers
    features = GEMMA_SCOPE_FEATURES if section.source else section.training.features
    size = section.published and section.published.size()
    held: float = size.bytes if size else 2 * layers * features * model.width * FP32
    what = f"The claims about entities (about {effort.results:,.0f} runs of a prompt)"
    chores = [Chore(what, effort, held_bytes=held)]
    if any(graphs.values()):
        active = layers * (ACTIVE if section.source else section.training.k)
        tokens = {
            code: outlook.tokens([p.before + p.known + p.after for p in pairs[code]])
            for code in graphs
        }
        operations = sum(n * _graph_operations(model, active, tokens[c]) for c, n in graphs.items())
        held += FP32 * (active * max(tokens.values())) ** 2
        what = f"Computing {sum(graphs.values()):,.0f} attribution graphs"
        chores.append(Chore(what, Effort(fp32_operations=operations), held_bytes=held))
    if not section.source:
        texts = 2 * rules.discovery_pairs + (section.corpus_rows or 0)
        read = sum((cost.reading(texts, each) for each in length.values()), Effort())
        fitted = cost.training(layers, features, section.training.samples, model.width)
        states = cost.states_bytes(read.tokens, 2 * 3, model)  # a layer at a time, in copies
        what, is_trained = f"Training {layers} small transcoders", outlook.has_met(units)
        chores.insert(0, Chore(what, read + fitted, is_trained, states))
    return chores


def _graph_operations(model: Dimensions, active: int, tokens: float) -> float:
    """`active` features a token are nodes. Each passes back through the attention of the layers
    and tokens before it, on average half of each, and meets the nodes there."""
    nodes = active * tokens
    values_and_outputs = model.width * (model.heads + model.key_heads) * model.head_size
    return 2 * nodes * (tokens * model.layers * values_and_outputs + nodes * model.width) / 4

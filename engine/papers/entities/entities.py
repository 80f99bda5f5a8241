"""A study's entity pairs, ready to be probed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from causalcheck.engine.data.corpus import Corpus
from causalcheck.engine.data.read import read_parallel
from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.feature_set import FeatureSet
from causalcheck.engine.graphs.graph import read_graph
from causalcheck.engine.metrics.non_translation import LANGUAGES, lingua_languages
from causalcheck.engine.model.edits import SetFeatures
from causalcheck.engine.model.tokenizer import Tokens
from causalcheck.engine.papers.entities import dictionaries
from causalcheck.engine.papers.entities.case import Case, EntityPrompt, Probe
from causalcheck.engine.papers.entities.pairs import Pair, Pairs, read_pairs
from causalcheck.engine.papers.entities.readings import (
    Lexicon,
    Outcome,
    ReadActive,
    ReadAttribution,
    ReadOutcome,
)
from causalcheck.engine.papers.entities.sections import EntityStudy
from causalcheck.engine.papers.entities.traced import Traced
from causalcheck.engine.papers.entities.tracing import ReadGraph
from causalcheck.engine.papers.entities.vocabulary import scripts_of
from causalcheck.engine.run.executor import Executor
from causalcheck.engine.run.requests import Request

MOST_WRONG_ANSWERS = 20
ATTRIBUTION = ReadAttribution()


class Entities:
    def __init__(self, study: EntityStudy, executor: Executor) -> None:
        assert study.entities is not None
        assert study.transcoders is not None
        self._executor, self._study = executor, study
        self.rules, self._transcoders = study.entities, study.transcoders
        self.files: dict[str, Pairs] = {
            code: read_pairs(self.rules.pairs, code) for code in self.rules.languages
        }
        # One shuffle of the ids serves every language, so no fact is in both splits.
        ids = {pair.id for file in self.files.values() for pair in file.pairs}
        self._order = sorted(ids, key=lambda id_: digest(self.rules.seed, id_))
        if self.rules.discovery_pairs >= len(ids):
            raise CausalcheckError(
                f"There are {len(ids)} pairs, and the study keeps {self.rules.discovery_pairs} for "
                "discovery, which leaves none to evaluate. Lower entities.discovery_pairs."
            )
        self._cases: dict[str, list[Case]] = {}

    def check(self) -> None:
        """Reads every file and gets the transcoders, so that what is wrong is found at once."""
        lingua_languages(self.rules.identify)
        for path in self.rules.graphs.values():
            read_graph(path)
        for pair in (pair for language in self.files for pair in self.pairs(language)):
            self._prompt(pair, max(pair.known, pair.unknown, key=len))
        self._executor.model.check_fit(self.loaded.transcoders)

    def pairs(self, language: str, *, discovery: bool = False) -> list[Pair]:
        by_id = {pair.id: pair for pair in self.files[language].pairs}
        cut = self.rules.discovery_pairs
        ids = self._order[:cut] if discovery else self._order[cut:]
        pairs = [by_id[id_] for id_ in ids if id_ in by_id]
        return pairs if discovery else pairs[: self.rules.limit]

    @cached_property
    def loaded(self) -> dictionaries.Loaded:
        rule = self._transcoders
        if source := rule.published:
            return dictionaries.published(self._executor, source, self._study.model.names)
        corpus = read_parallel(rule.corpus) if rule.corpus else None
        texts = [text for code in self.files for text in self._training_texts(code, corpus)]
        return dictionaries.trained(self._executor, rule, texts)

    def cases(self, language: str) -> list[Case]:
        """The evaluation pairs, each with its rival."""
        if language not in self._cases:
            cases = self.cases_of(self.pairs(language))
            known = [
                case
                for case, knows in zip(cases, self.knows(cases, language), strict=True)
                if knows
            ]
            self._cases[language] = [replace(case, rival=_rival(case, known)) for case in cases]
        return self._cases[language]

    def cases_of(self, pairs: Sequence[Pair]) -> list[Case]:
        empty = [self._prompt(pair, name) for pair in pairs for name in (pair.known, pair.unknown)]
        active = self.active([prompt.tokens for prompt in empty])
        prompts = [
            replace(prompt, active=active[place], twin=empty[place ^ 1].tokens)
            for place, prompt in enumerate(empty)
        ]
        return [
            Case(pair, known, unknown, self.loaded.transcoders, self._study.controls.seed)
            for pair, known, unknown in zip(pairs, prompts[::2], prompts[1::2], strict=True)
        ]

    def knows(self, cases: Sequence[Case], language: str) -> list[bool]:
        """Whether the unedited model gives the whole answer at least the study's probability."""
        found = self.outcomes([case.known.probe() for case in cases], language, "Known prompts")
        return [outcome.answer_percent >= 100 * self.rules.knows for outcome in found]

    def mistaken(self, cases: Sequence[Case], language: str) -> list[Case]:
        """The cases in which the model prefers a wrong answer of the relation, each with it."""
        answers = [[c.known.answer, *self._wrong_answers(c, language)] for c in cases]
        probes = [
            c.known.answering(a).probe()
            for c, each in zip(cases, answers, strict=True)
            for a in each
        ]
        outcomes = iter(self.outcomes(probes, language, "Other answers"))
        best = [max(each, key=lambda _: next(outcomes).answer) for each in answers]
        return [
            replace(c, belief=b) for c, b in zip(cases, best, strict=True) if b != c.known.answer
        ]

    def outcomes(self, probes: Sequence[Probe], language: str, label: str) -> list[Outcome]:
        verb = self._read_outcome[language]
        requests = [Request(verb, self._arm(p.features), (*p.references, p.answer)) for p in probes]
        return self._executor.results(requests, language, f"{label} in {language}")

    def active(self, prompts: Sequence[Tokens]) -> list[FeatureSet]:
        verb = ReadActive(self.loaded.transcoders)
        return self._executor.results([Request(verb, None, each) for each in prompts], verb.label)

    def attributions(self, prompt: EntityPrompt) -> FeatureSet:
        """The active features, each valued at what it adds to the answer's log-probability."""
        request = Request(ATTRIBUTION, self._arm(prompt.active), (prompt.tokens, prompt.answer))
        found: list[FeatureSet] = self._executor.results([request], ATTRIBUTION.label)
        return found[0]

    def graphs(self, prompts: Sequence[EntityPrompt]) -> list[Traced]:
        verb = ReadGraph(self.loaded.transcoders, self.rules.predicted_features)
        return self._executor.results([Request(verb, None, p.tokens) for p in prompts], verb.label)

    def losses(
        self, prompts: Sequence[EntityPrompt], features: Sequence[FeatureSet], language: str
    ) -> list[list[float]]:
        """For each prompt, the nats that its answer loses as each feature is ablated alone."""
        probes = [
            prompt.probe(FeatureSet.of(ablated).scaled(0))
            for prompt, own in zip(prompts, features, strict=True)
            for ablated in [[], *([feature] for feature in own)]
        ]
        scores = (each.answer for each in self.outcomes(probes, language, "Single ablations"))
        parts = (list(islice(scores, len(own) + 1)) for own in features)
        return [[unedited - score for score in ablated] for unedited, *ablated in parts]

    def _arm(self, features: FeatureSet) -> SetFeatures:
        return SetFeatures(self.loaded.transcoders, features, self.rules.frozen)

    @cached_property
    def _read_outcome(self) -> dict[str, ReadOutcome]:
        rules = self.rules
        lexicon = Lexicon(
            self._executor, sorted({*rules.identify, *(LANGUAGES.keys() & rules.languages)})
        )
        return {
            code: ReadOutcome(
                lexicon, code, scripts_of(p.before + p.after + p.answer for p in file.pairs)
            )
            for code, file in self.files.items()
        }

    def _prompt(self, pair: Pair, name: str) -> EntityPrompt:
        tokenizer, text = self._executor.model.tokenizer, pair.before + name + pair.after
        whole, start = self.rules.prefix + text, len(self.rules.prefix + pair.before)
        _, spans = tokenizer.locate(whole, "", chat=False)
        inside = [
            i
            for i, span in enumerate(spans)
            if span.stop > start and span.start < start + len(name)
        ]
        if inside[0] == 0:
            raise CausalcheckError(
                f"In {text!r} the entity starts at token 0, where no feature is read. This model "
                "adds no BOS, so set entities.prefix to its start-of-text token."
            )
        [(tokens, answer)] = tokenizer.encode_continued([whole], [pair.answer], False, None)
        return EntityPrompt(
            text, tokens, range(inside[0], inside[-1] + 1), answer, FeatureSet.of([])
        )

    def _wrong_answers(self, case: Case, language: str) -> list[Tokens]:
        pair = case.pair
        others = Counter(
            p.answer for p in self.files[language].pairs if p.relation == pair.relation
        )
        wrong = pair.wrong_answers or [a for a, _ in others.most_common() if a != pair.answer]
        wrong = wrong[:MOST_WRONG_ANSWERS]
        prompts = [self.rules.prefix + case.known.text] * len(wrong)
        encoded = self._executor.model.tokenizer.encode_continued(prompts, wrong, False, None)
        return [answer for _, answer in encoded]

    def _training_texts(self, language: str, corpus: Corpus | None) -> list[str]:
        """The corpus and the discovery pairs. No evaluation pair is trained on."""
        texts = corpus.texts(language)[: self._transcoders.corpus_rows] if corpus else []
        for pair in self.pairs(language, discovery=True):
            texts += [pair.before + pair.known + pair.after + pair.answer]
            texts += [pair.before + pair.unknown + pair.after]
        return [self.rules.prefix + text for text in texts]


def _rival(case: Case, known: Sequence[Case]) -> EntityPrompt | None:
    rivals = [
        other.known
        for other in known
        if other.pair.relation == case.pair.relation and other.pair.answer != case.pair.answer
    ]
    return rivals[case.random("rival").integers(len(rivals))] if rivals else None

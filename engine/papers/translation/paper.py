"""What the translation paper adds to a run: a picked feature, discovery, and its groups."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.features.choice import FeatureId, label_of
from causalcheck.engine.hub import Download
from causalcheck.engine.papers.translation import chores
from causalcheck.engine.papers.translation.discovery import Discovery
from causalcheck.engine.papers.translation.sections import TranslationStudy
from causalcheck.engine.run.paper import Group, Paper
from causalcheck.engine.run.plan import FEATURE, MATCHED, ArmMaker, Condition, Each, Plan

if TYPE_CHECKING:
    from causalcheck.engine.features.direction import Direction
    from causalcheck.engine.papers.translation.search import Discoverer
    from causalcheck.engine.papers.translation.selection import Selector
    from causalcheck.engine.papers.translation.trained import TrainedSaes
    from causalcheck.engine.run.cost import Chore
    from causalcheck.engine.run.outlook import Outlook

DISCOVERY = "discovery"
RECURRENT, OTHERS, NON_CORE = "recurrent_features", "other_recurrent_features", "non_core_features"
ROLES = "switch", "recurrent", "non_core"


def Together(condition: ArmMaker) -> Condition:
    """A condition that makes another's edit on all the other recurrent features at once."""
    each = Each(OTHERS, condition)
    return Condition(
        f"others {Condition.of(condition).name} together",
        lambda lab: list(each.edits(lab, lab.study.claimed[0]).values()),
        needs=each.needs,
    )


class TranslationPaper(Paper[TranslationStudy]):
    group_names = RECURRENT, OTHERS, NON_CORE
    claims_with_controls = ("random_ablation",)

    @cached_property
    def discovery(self) -> Discovery:
        return self._discoverer.get()

    @cached_property
    def own_id(self) -> FeatureId | None:
        """The study's feature in the dictionaries that discovery searched, if it is in them."""
        feature, named = self.experiment.feature, self.study.feature
        if (id_ := feature.id) is None or id_[0] not in self.discovery.rule.layers:
            return None
        # An SAE that is trained here need not be the one from which a shipped feature came.
        if not ((named and named.source) or self.has_a_shipped_feature()):
            return id_
        searched = self.experiment.dictionaries.load(id_[0])
        same = id_[1] < len(searched) and searched.feature(id_[1]).sha256 == feature.sha256
        return id_ if same else None

    def published(self, non_core_in: str | None = None) -> list[FeatureId]:
        """The features that the paper finds to recur, or else to be non-core in one setting."""
        effects = list(self.experiment.published)
        for role in {effect.role for effect in effects} - set(ROLES):
            raise CausalcheckError(
                f"A published effect has the role '{role}'. {suggest(role, ROLES)}"
            )
        setting_of = ((e, e.setting if e.role == "non_core" else None) for e in effects)
        return sorted({(e.layer, e.feature) for e, where in setting_of if where == non_core_in})

    def groups(self) -> Mapping[str, Group]:
        study, experiment = self.study, self.experiment

        def is_stored(_: str) -> bool:
            return self._discoverer.is_stored()

        def recurring(_: str) -> int:
            return (study.recurrence.most_features or 0) + len(self.published())

        def with_the_own(setting: str, _: int) -> dict[str, Direction]:
            groups = experiment.groups
            return {groups.own_label: experiment.feature} | groups.features(OTHERS, setting)

        def non_core(setting: str, _: int) -> dict[str, Direction]:
            found, most = self.discovery.non_core(setting), study.non_core.most_features
            return self._others(found, most, self.published(setting))

        return {
            RECURRENT: Group(with_the_own, is_stored, recurring),
            OTHERS: Group(lambda *_: self._other_recurrent, is_stored, recurring),
            NON_CORE: Group(
                non_core, is_stored, lambda s: study.non_core.most_features + len(self.published(s))
            ),
        }

    def picker(self) -> Selector | None:
        from causalcheck.engine.papers.translation.selection import Selector

        saes = self.trainer()
        return Selector(self.experiment, self.study, saes) if saes else None

    def trainer(self) -> TrainedSaes | None:
        from causalcheck.engine.papers.translation.trained import TrainedSaes

        return TrainedSaes(self.experiment, rule) if (rule := self.study.selection) else None

    def has_a_shipped_feature(self, has_model: bool = True) -> bool:
        """Without the model on disk, its files are taken to be those of the shipped pick."""
        rule, parallel = self.study.selection, self.experiment.tasks.parallel
        if self.study.feature or not (rule and rule.shipped):
            return False
        if not (rule.corpus or all(each.is_downloaded() for each in parallel.downloads)):
            return False
        selector = self.picker()
        assert selector is not None
        return selector.is_shipped if has_model else selector.shipped_for_the_study is not None

    def downloads(self, plan: Plan) -> list[Download]:
        study, needed = self.study, list[Download]()
        if study.settings and FEATURE in plan.needs:
            needed += self.experiment.tasks.parallel.downloads
        if study.dictionaries and study.discovery and self._discovers(plan):
            needed += map(study.dictionaries.source, sorted(study.discovery.layers))
        return needed

    def prepare(self, plan: Plan) -> None:
        from causalcheck.engine.run.work import check_lengths

        if self._discovers(plan) and not self._discoverer.is_stored():
            check_lengths(self.experiment, plan)
            _ = self.published(), self.experiment.feature, self.discovery

    def chores(self, outlook: Outlook) -> list[Chore]:
        study, plan = self.study, outlook.plan
        picks, rule = study.selection, study.discovery
        found: list[Chore] = []
        must_pick = FEATURE in plan.needs and not (study.feature or outlook.has_feature)
        if picks and must_pick and not self.has_a_shipped_feature(outlook.can_look_up):
            found.append(chores.picking(outlook, study, picks))
        discovers = bool(rule) and self._discovers(plan)
        is_stored = discovers and outlook.can_look_up and self._discoverer.is_stored()
        if picks and not (study.dictionaries or found or is_stored):
            matches = MATCHED in plan.needs and not outlook.has_met([MATCHED, DISCOVERY])
            layers = len(rule.layers) if rule and discovers else int(matches)
            found += [chores.training(outlook, study, picks, layers)] if layers else []
        if rule and discovers:
            found.append(replace(chores.discovery(outlook, study, rule), is_stored=is_stored))
        return found

    def provenance(self, plan: Plan) -> dict[str, Any]:
        parallel = self.experiment.tasks.parallel
        return {"data": {"corpus": parallel.sha256}} if self._discovers(plan) else {}

    def _discovers(self, plan: Plan) -> bool:
        return not plan.needs.isdisjoint([DISCOVERY, *self.group_names])

    @cached_property
    def _discoverer(self) -> Discoverer:
        from causalcheck.engine.papers.translation.search import Discoverer

        if (rule := self.study.discovery) is None:
            raise CausalcheckError(
                "A selected claim is about recurrent features, and the study does not say how to "
                "find them. Add [discovery], with its settings and layers."
            )
        experiment = self.experiment
        return Discoverer(
            experiment.executor, experiment.dictionaries, rule, experiment.tasks.parallel
        )

    @cached_property
    def _other_recurrent(self) -> dict[str, Direction]:
        most = self.study.recurrence.most_features
        return self._others(self.discovery.recurrent(), most, self.published())

    def _others(
        self, found: list[FeatureId], most: int | None, published: Iterable[FeatureId]
    ) -> dict[str, Direction]:
        """The most active that were found and all that were published, less the study's own."""
        searched = [id_ for id_ in published if id_[0] in self.discovery.rule.layers]
        ids = [id_ for id_ in found if id_ != self.own_id][:most] + searched
        features = self.experiment.dictionaries.features(id_ for id_ in ids if id_ != self.own_id)
        return {label_of(id_): feature for id_, feature in features.items()}

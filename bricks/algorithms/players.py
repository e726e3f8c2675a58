"""Several algorithms, each with its own cost, parameters and rule, that train in turns or all at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from toolz import merge, unique

from bricks import tensor as T
from bricks.core.freezing import Freezing
from bricks.graph import SharedVariable, Variable, shared
from bricks.graph.traversal import sorted_nodes

from .base import Follower, TrainingAlgorithm, Updates, UpdatesAlgorithm, report_stale
from .feeding import POLICIES, Feed, checked_policy
from .line_search import BatchGradientDescent
from .objective import checked_only_if
from .rules import checked_count, counter, label_of
from .state import state_by_key


class Player:
    """An algorithm's part in ``Alternate`` or ``Simultaneous``.

    In ``Alternate`` it takes ``times`` turns in a row, each on the latest batch or, with ``fresh_batch``, on a new one.
    It sits out a turn on which the symbolic scalar ``sit_out`` is true, and all turns while ``frozen`` is set. Its
    parameters, buffers, schedules and running statistics then stay as they are.

    >>> accuracy, total = T.scalar("accuracy"), shared(0.0)
    >>> player = Player(UpdatesAlgorithm([(total, total + 1)]), times=5, sit_out=accuracy > 0.9)
    >>> player.frozen = True
    """

    def __init__(
        self, algorithm: Any, times: int = 1, *, fresh_batch: bool = False, sit_out: Variable | None = None
    ) -> None:
        if not isinstance(algorithm, UpdatesAlgorithm | Simultaneous) or isinstance(algorithm, BatchGradientDescent):
            raise TypeError(
                f"A player is a GradientDescent, an UpdatesAlgorithm or a Simultaneous, not {type(algorithm).__name__}."
            )
        if sit_out is not None and not (isinstance(sit_out, Variable) and sit_out.ndim == 0):
            raise TypeError(f"sit_out is a symbolic scalar, such as accuracy > 0.9, not {sit_out!r}.")
        self.algorithm, self.times, self.fresh_batch = algorithm, checked_count("times", times), fresh_batch
        self._frozen = shared(False, "frozen")
        self.plays = ~self._frozen if sit_out is None else ~self._frozen & T.eq(sit_out, 0)
        #: Whether it sat out its latest turn, if it has a condition for that.
        self.rested = None if sit_out is None else shared(False, "rested")

    @property
    def frozen(self) -> bool:
        return bool(self._frozen.get_value())

    @frozen.setter
    def frozen(self, value: bool) -> None:
        self._frozen.set_value(bool(value))


def _moves(players: Sequence[Player]) -> Updates:
    """The updates of players who move at once. One that comes with a graph that they share is made once."""
    merged: dict[SharedVariable, Variable] = {}
    claimed: set[SharedVariable] = set()
    for player in players:
        for target, value in player.algorithm.updates:
            own = target not in player.algorithm.carried
            if target in claimed or (own and target in merged):
                raise ValueError(f"Two players update {label_of(target)} at once. Give it to one, or use Alternate.")
            value = checked_only_if(player.plays, value) if target.name == "examples_seen" else value
            merged[target] = T.switch(player.plays, value, merged.get(target, target))
            claimed.update([target] * own)
        if player.rested is not None:
            merged[player.rested] = ~player.plays
    return list(merged.items())


class _Game(TrainingAlgorithm):
    """Steps that are each made of some players' moves and of what was added for monitors and extensions."""

    unsaved_attributes = ("players", "_added", "_groups", "_steps", "_feed", "_source_count", "freezing")

    def __init__(self, players: Iterable[Any], on_unused_sources: str | None = None) -> None:
        self.players = [
            x if isinstance(x, Player) else Player(*x) if isinstance(x, tuple | list) else Player(x) for x in players
        ]
        if not self.players:
            raise ValueError(f"{type(self).__name__} needs at least one algorithm.")
        self._algorithms = list(unique(player.algorithm for player in self.players))
        policy = on_unused_sources or max((x.on_unused_sources for x in self._algorithms), key=POLICIES.index)
        self.on_unused_sources: str = checked_policy(policy)
        self.parameters = list(unique(p for algorithm in self._algorithms for p in algorithm.parameters))
        self._added = UpdatesAlgorithm()
        self._groups: list[tuple[list[Player], UpdatesAlgorithm]] = []
        self._steps: list[UpdatesAlgorithm] = []

    def _add_group(self, players: list[Player], added: UpdatesAlgorithm) -> None:
        added.add_carried_updates([player.plays for player in players])  # A condition may read a schedule.
        self._groups.append((players, added))

    def _assemble(self, players: list[Player], added: UpdatesAlgorithm) -> UpdatesAlgorithm:
        options = merge(algorithm.function_kwargs for algorithm in [p.algorithm for p in players] or self._algorithms)
        step = UpdatesAlgorithm(function_kwargs=options, on_unused_sources="ignore")
        step.freezing = Freezing.of_all([player.algorithm.freezing for player in players])
        step.parameters = [parameter for player in players for parameter in player.algorithm.parameters]
        # A monitor that reads a player's schedule must not advance it.
        theirs = {target for algorithm in self._algorithms for target, _ in algorithm.updates}
        step.updates = _moves(players) + [(x, new) for x, new in added.updates if x not in theirs & added.carried]
        step.observers = merge(*(player.algorithm.observers for player in players), added.observers)
        return step

    @property
    def updates(self) -> Updates:
        """The updates of all the steps."""
        return [pair for group in self._groups for pair in self._assemble(*group).updates]

    @property
    def observers(self) -> dict[Callable[..., None], list[Variable]]:
        return merge(self._assemble(*group).observers for group in self._groups)

    @property
    def unmaintained(self) -> list[SharedVariable]:
        return [x for algorithm in self._algorithms for x in algorithm.unmaintained]

    def _results(self) -> list[Variable]:
        return [*(x for pair in self.updates for x in pair), *(x for listed in self.observers.values() for x in listed)]

    @property
    def examples_seen(self) -> int:
        """Those of the first player that counts them."""
        return next((x.examples_seen for x in self._algorithms if hasattr(x, "examples_seen")), 0)

    def add_updates(self, updates: Any) -> None:
        """Make more updates, once for each batch and from the values before it."""
        self._added.add_updates(updates)
        self._steps = []

    def add_observer(self, variables: Sequence[Variable], callback: Callable[..., None]) -> None:
        """Call ``callback`` with the values of these variables, once for each batch."""
        self._added.add_observer(variables, callback)
        self._steps = []

    def follow_parameters(self, follower: Follower) -> None:
        """Whenever a player's parameters move, also apply the updates ``follower({parameter: its new value})``."""
        for algorithm in self._algorithms:
            algorithm.follow_parameters(follower)
        self._steps = []

    def host_for(self, variables: Sequence[Variable]) -> UpdatesAlgorithm:
        """Where to add the updates that monitor these variables: the step that has computed most of them already."""
        self._steps = []
        wanted = {node for node in sorted_nodes(variables) if node.output.formula is None}

        def overlap(group: tuple[list[Player], UpdatesAlgorithm]) -> int:
            return len(wanted.intersection(sorted_nodes(new for _, new in _moves(group[0]))))

        return max(self._groups, key=overlap)[1]

    def state_variables(self) -> dict[str, SharedVariable]:
        """Every shared variable that a step reads or writes."""
        return state_by_key([*self.parameters, *self._results()])

    def initialize(self) -> None:
        """Compile the steps."""
        steps = [self._assemble(*group) for group in self._groups]
        for step in steps:
            if step.updates or step.observers:
                step.initialize()
        report_stale(self.unmaintained, self.updates)
        self._steps, self._feed, self._source_count = steps, Feed(self._results()), -1

    def _admit(self, batch: Mapping[str, Any]) -> None:
        if not self._steps:
            self.initialize()
        self._feed.check(batch)
        if len(batch) != self._source_count:
            self._feed.report_unused(batch, self.on_unused_sources)
            self._source_count = len(batch)

    def finish_epoch(self) -> None:
        for player in self.players:
            if not (player.frozen or (player.rested is not None and player.rested.get_value())):
                player.algorithm.finish_epoch()


class Simultaneous(_Game):
    """Algorithms or ``Player`` objects that all move at once, from the same values, in one compiled step.

    >>> from bricks.algorithms import GradientDescent
    >>> a, b = shared(1.0, "a"), shared(2.0, "b")
    >>> Simultaneous([GradientDescent(a * b, [a]), GradientDescent(-a * b, [b])]).process_batch({})
    >>> float(a.get_value()), float(b.get_value())
    (-1.0, 3.0)
    """

    def __init__(self, players: Iterable[Any], on_unused_sources: str | None = None) -> None:
        super().__init__(players, on_unused_sources)
        if any(player.times != 1 or player.fresh_batch for player in self.players):
            raise ValueError("In Simultaneous each player moves once, on the one batch. For turns, use Alternate.")
        _moves(self.players)  # Reports a conflict here, rather than at the first batch.
        self.freezing = Freezing.of_all([algorithm.freezing for algorithm in self._algorithms])
        self._add_group(self.players, self._added)
        self.function_kwargs = merge(algorithm.function_kwargs for algorithm in self._algorithms)

    @property
    def carried(self) -> set[Variable]:
        return set(self._added.carried).union(*(algorithm.carried for algorithm in self._algorithms))

    def process_batch(self, batch: Mapping[str, Any]) -> None:
        """Take one step."""
        self._admit(batch)
        self._steps[0].process_batch(batch)


class Alternate(_Game):
    """Players take turns, and each sees what the one before did. Each is ``(algorithm, times)`` or a ``Player``.

    A round of all turns uses one batch, unless a player asks for fresh ones. It then spans several iterations.

    >>> from bricks.algorithms import GradientDescent
    >>> a, b = shared(1.0, "a"), shared(2.0, "b")
    >>> Alternate([(GradientDescent(a * b, [a]), 2), (GradientDescent(-a * b, [b]), 1)]).process_batch({})
    >>> float(a.get_value()), float(b.get_value())
    (-3.0, -1.0)
    """

    def __init__(self, players: Iterable[Any], on_unused_sources: str | None = None) -> None:
        super().__init__(players, on_unused_sources)
        self._add_group([], self._added)
        for player in self.players:
            self._add_group([player], UpdatesAlgorithm())
        # For each batch of a round, the steps that it goes through.
        self._round: list[list[int]] = []
        for index, player in enumerate(self.players, 1):
            for _ in range(player.times):
                if player.fresh_batch or not self._round:
                    self._round.append([0])
                self._round[-1].append(index)
        self._place = counter("batch_of_round")

    def state_variables(self) -> dict[str, SharedVariable]:
        return state_by_key([*self.parameters, self._place, *self._results()])

    def process_batch(self, batch: Mapping[str, Any]) -> None:
        """Take the turns that fall to this batch."""
        self._admit(batch)
        place = int(self._place.get_value(borrow=True)) % len(self._round) if len(self._round) > 1 else 0
        for index in self._round[place]:
            step = self._steps[index]
            if step.updates or step.observers:
                step.process_batch(batch)
        if len(self._round) > 1:
            self._place.set_value((place + 1) % len(self._round))

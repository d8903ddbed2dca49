"""A graph, how it picks the next action, and its builder."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from burr_core.action import Action, Condition, create_action, default
from burr_core.graph import drawing
from burr_core.graph.policies import Policy, Retry, in_seconds
from burr_core.state import State
from burr_core.types import Attempt

if TYPE_CHECKING:
    from datetime import timedelta

Halts = str | Iterable[str] | None
TransitionSpec = tuple[str | Sequence[str], str] | tuple[str | Sequence[str], str, Condition]

_NO_POLICY = Policy()


@dataclass
class Transition:
    """An edge of the graph, taken if its condition is the first of its action to hold."""

    from_: Action
    to: Action
    condition: Condition


class Choice(NamedTuple):
    """An action, and why it is next."""

    action: Action
    transition: Transition | None = None
    rejected: tuple[Transition, ...] = ()


@dataclass
class Graph:
    """Actions and the transitions between them. Make one with `GraphBuilder`."""

    actions: list[Action]
    transitions: list[Transition]
    policies: dict[str, Policy] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        self._by_name = {action.name: action for action in self.actions}
        self._choices: dict[str, list[tuple[Condition, Choice]]] = {}
        tried: dict[str, tuple[Transition, ...]] = {}
        self._on_error: dict[str, list[Transition]] = {}
        for transition in self.transitions:
            source = transition.from_.name
            if transition.condition.errors:
                self._on_error.setdefault(source, []).append(transition)
                continue
            choice = Choice(transition.to, transition, tried.get(source, ()))
            self._choices.setdefault(source, []).append((transition.condition, choice))
            tried[source] = (*choice.rejected, transition)

    def choose(self, prior_step: str | None, state: State[Any], entrypoint: str) -> Choice | None:
        """The first transition out of `prior_step` whose condition holds."""
        if prior_step is None:
            return Choice(self.get_action(entrypoint))
        for condition, choice in self._choices.get(prior_step, ()):
            if condition is default or condition.run(state)[Condition.KEY]:
                return choice
        return None

    def policy_of(self, action_name: str) -> Policy:
        """The action's retry and timeout, each None if it has none."""
        return self.policies.get(action_name, _NO_POLICY)

    def error_transitions(self, action_name: str) -> Sequence[Transition]:
        """The action's `on_error` transitions, in order."""
        return self._on_error.get(action_name, ())

    def choose_fallback(self, attempt: Attempt) -> Choice | None:
        """The `on_error` transition to this attempt. A later deploy may have removed it."""
        if (cause := attempt.cause) is None:
            return None
        found = [t for t in self.error_transitions(cause.action) if t.to.name == attempt.action]
        found.sort(key=lambda transition: transition.condition.name != cause.condition)
        return Choice(found[0].to, found[0]) if found else None

    def can_look_ahead(self, prior_step: str | None, state: State[Any] | None = None) -> bool:
        """Whether choosing after this action, on this state, runs none of the user's code."""
        for condition, _ in self._choices.get(prior_step or "", ()):
            if condition is not default and not condition.can_repeat(state or State()):
                return False
        return True

    def get_next_node(
        self, prior_step: str | None, state: State[Any], entrypoint: str
    ) -> Action | None:
        """The action that `choose` leads to, or None."""
        choice = self.choose(prior_step, state, entrypoint)
        return None if choice is None else choice.action

    def get_action(self, action_name: str) -> Action:
        """The action of this name. Raises ValueError if there is none."""
        if action_name not in self._by_name:
            raise ValueError(
                f"The graph has no action {action_name!r}. It has: {', '.join(self._by_name)}."
            )
        return self._by_name[action_name]

    def get_actions_by_tag(self, tag: str) -> list[Action]:
        """The actions with this tag. Raises ValueError if there are none."""
        found = [action for action in self.actions if tag in action.tags]
        if not found:
            raise ValueError(f"No action in the graph has the tag {tag!r}.")
        return found

    def resolve(self, halts: Halts) -> set[str]:
        """The names of the actions that these names and `@tag:<name>` entries stand for."""
        names: set[str] = set()
        for name in [halts] if isinstance(halts, str) else halts or ():
            if name.startswith("@tag:"):
                names.update(action.name for action in self.get_actions_by_tag(name[5:]))
            else:
                names.add(self.get_action(name).name)
        return names

    def visualize(
        self,
        output_file_path: Any = None,
        include_conditions: bool = False,
        include_state: bool = False,
        view: bool = False,
        engine: str = "graphviz",
        write_dot: bool = False,
        **engine_kwargs: Any,
    ) -> Any:
        """A `graphviz.Digraph`, or Mermaid text with `engine="mermaid"`.

        Args:
            output_file_path: Also save it there.
            include_conditions: Label the edges with their conditions.
            include_state: Show the keys that each action reads and writes.
            view: Open the saved picture.
            engine: `graphviz` or `mermaid`.
            write_dot: Save the DOT source beside the picture.
        """
        edges = [(edge.from_, edge.to, edge.condition) for edge in self.transitions]
        picture = drawing.lay_out(self.actions, edges, include_conditions, include_state)
        if engine == "mermaid":
            return drawing.as_mermaid(picture, output_file_path)
        if engine == "graphviz":
            return drawing.as_graphviz(picture, output_file_path, view, write_dot, engine_kwargs)
        raise ValueError(f"The engine is 'graphviz' or 'mermaid', not {engine!r}.")

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        return self.visualize(include_conditions=True)._repr_mimebundle_(**kwargs)


class GraphBuilder:
    """Collects actions and transitions, for a graph that applications can share."""

    def __init__(self) -> None:
        self.actions: list[Action] = []
        self.transitions: list[tuple[str, str, Condition]] = []
        self.policies: list[tuple[str, Policy]] = []

    def with_actions(
        self,
        /,
        *action_list: Action | Callable[..., Any],
        **action_dict: Action | Callable[..., Any],
    ) -> GraphBuilder:
        """Add actions under their own names, or under the keywords given.

        Each is a function decorated with `@action`, or an instance of an `Action` class.
        """
        for item in action_list:
            if not isinstance(item, Action):
                self.actions.append(create_action(item, getattr(item, "__name__", repr(item))))
            elif item.name:
                self.actions.append(item)
            else:
                raise ValueError(
                    f"This {type(item).__name__} has no name. Pass it as with_actions(name=...)."
                )
        self.actions += [create_action(item, name) for name, item in action_dict.items()]
        return self

    def with_transitions(self, *transitions: TransitionSpec) -> GraphBuilder:
        """Add (from, to) or (from, to, condition). `from` may be a list of names.

        After an action, the first of its transitions whose condition holds is taken.
        """
        for spec in transitions:
            match spec:
                case (str() | list() | tuple() as sources, str(target), *rest) if len(rest) < 2:
                    condition = rest[0] if rest else default
                    names = [sources] if isinstance(sources, str) else sources
                    if isinstance(condition, Condition) and all(isinstance(n, str) for n in names):
                        self.transitions += [(name, target, condition) for name in names]
                        continue
            raise ValueError(
                f"{spec!r} is not a transition: expected (from, to) or (from, to, condition)."
            )
        return self

    def with_policy(
        self, action: str, *, retry: Retry | None = None, timeout: float | timedelta | None = None
    ) -> GraphBuilder:
        """Retry an action, or limit each attempt of an async one to `timeout`.

        `timeout` is in seconds, or a `timedelta`.
        `action` is a name or `@tag:<name>`. Where two policies set the same thing, one by name
        wins over one by tag, and otherwise the later one.
        """
        if not isinstance(action, str):
            raise ValueError(f"with_policy() takes a name or '@tag:<name>', not {action!r}.")
        self.policies.append((action, Policy(retry, in_seconds(timeout))))
        return self

    def with_graph(self, graph: Graph) -> GraphBuilder:
        """Add the actions, transitions and policies of a graph."""
        self.policies += graph.policies.items()
        self.actions += graph.actions
        self.transitions += [(t.from_.name, t.to.name, t.condition) for t in graph.transitions]
        return self

    def build(self) -> Graph:
        """Check the parts, and make the graph.

        Raises:
            ValueError: There are no actions, two have one name, a transition names an unknown
                one, one has two default transitions, or a policy does not fit its action.
        """
        if not self.actions:
            raise ValueError("The graph has no actions. Add some with with_actions().")
        by_name: dict[str, Action] = {}
        for action in self.actions:
            if action.name in by_name:
                raise ValueError(f"Two actions are named {action.name!r}. Rename one.")
            by_name[action.name] = action
        with_default = set()
        for source, target, condition in self.transitions:
            for name in {source, target} - by_name.keys():
                raise ValueError(
                    f"The transition {source!r} -> {target!r} names {name!r}, which is not an "
                    "action. Add it with with_actions()."
                )
            if condition.name == default.name:
                if source in with_default:
                    raise ValueError(f"Action {source!r} has two default transitions. Remove one.")
                with_default.add(source)
        edges = [Transition(by_name[a], by_name[b], when) for a, b, when in self.transitions]
        graph = Graph(list(self.actions), edges)
        for target, policy in sorted(self.policies, key=lambda it: not it[0].startswith("@tag:")):
            _add_policy(graph, target, policy)
        return graph


def _add_policy(graph: Graph, target: str, policy: Policy) -> None:
    try:
        names = graph.resolve(target)
    except ValueError as error:
        raise ValueError(f"The policy for {target!r} is refused. {error}") from None
    for name in sorted(names):
        if fault := policy.fault(graph.get_action(name)):
            given = "" if name == target else f", given by {target!r},"
            raise ValueError(f"The policy for {name!r}{given} is refused: {fault}.")
        graph.policies[name] = policy.over(graph.policy_of(name))

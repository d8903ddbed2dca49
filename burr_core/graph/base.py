"""`Graph`, which holds actions and transitions and picks the next action, and `GraphBuilder`.

A graph holds no state of a run, so many applications can share one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from burr_core.action import Action, Condition, create_action, default
from burr_core.graph import drawing
from burr_core.graph.policies import Policy, Retry, to_seconds
from burr_core.state import State
from burr_core.types import Attempt

if TYPE_CHECKING:
    from datetime import timedelta

Halts = str | Iterable[str] | None
"""A value of `halt_before` or `halt_after`: one or more action names or `@tag:<name>` entries."""
TransitionSpec = tuple[str | Sequence[str], str] | tuple[str | Sequence[str], str, Condition]
"""A transition as `with_transitions` takes it: (from, to) or (from, to, condition)."""

_TAG_PREFIX = "@tag:"
_NO_POLICY = Policy()


@dataclass
class Transition:
    """An edge of the graph.

    After `from_` has run, its transitions are tried in order. The first one whose `condition` holds
    is taken, and its action `to` runs next.
    """

    from_: Action
    to: Action
    condition: Condition


class Choice(NamedTuple):
    """The action that runs next, and the reason why it was chosen."""

    action: Action
    transition: Transition | None = None
    """The transition that leads to the action. It is None for the action that an app starts at."""
    rejected: tuple[Transition, ...] = ()
    """The transitions that were tried first, and whose conditions did not hold."""


@dataclass
class Graph:
    """Actions and the transitions between them. Make one with `GraphBuilder`.

    Attributes:
        actions: The actions, each with a name of its own.
        transitions: The transitions, in the order in which they are tried.
        policies: The retry and the timeout of each action that has either, by the action's name.
    """

    actions: list[Action]
    transitions: list[Transition]
    policies: dict[str, Policy] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        self._actions_by_name = {action.name: action for action in self.actions}
        # These two dicts are keyed by the name of the action that the transitions leave. Every
        # possible `Choice` is built here, so that choosing after a step allocates none.
        self._choices: dict[str, list[tuple[Condition, Choice]]] = {}
        self._error_transitions: dict[str, list[Transition]] = {}
        earlier_transitions: dict[str, tuple[Transition, ...]] = {}
        for transition in self.transitions:
            source = transition.from_.name
            if transition.condition.errors:
                self._error_transitions.setdefault(source, []).append(transition)
                continue
            choice = Choice(transition.to, transition, earlier_transitions.get(source, ()))
            self._choices.setdefault(source, []).append((transition.condition, choice))
            earlier_transitions[source] = (*choice.rejected, transition)

    def choose(self, prior_step: str | None, state: State[Any], entrypoint: str) -> Choice | None:
        """Choose the next action, by the first transition whose condition holds.

        Args:
            prior_step: The name of the action that ran last, or None if none has run.
            state: The state to evaluate the conditions on.
            entrypoint: The name of the action to choose if none has run.

        Returns:
            The choice, or None if no transition can be taken.
        """
        if prior_step is None:
            return Choice(self.get_action(entrypoint))
        for condition, choice in self._choices.get(prior_step, ()):
            if condition is default or condition.run(state)[Condition.KEY]:
                return choice
        return None

    def policy_of(self, action_name: str) -> Policy:
        """Return the action's policy. Its retry and its timeout are None unless they were set."""
        return self.policies.get(action_name, _NO_POLICY)

    def error_transitions(self, action_name: str) -> Sequence[Transition]:
        """Return the `on_error` transitions that leave the action, in order."""
        return self._error_transitions.get(action_name, ())

    def choose_fallback(self, attempt: Attempt) -> Choice | None:
        """Return the choice of the `on_error` transition that leads to `attempt`.

        The result is None if the attempt is not a fallback. It is also None if the attempt comes
        from a checkpoint, and the transition has since been removed from the graph.
        """
        cause = attempt.cause
        if cause is None:
            return None
        candidates = [
            transition
            for transition in self.error_transitions(cause.action)
            if transition.to.name == attempt.action
        ]
        if not candidates:
            return None
        # Several transitions may join the same two actions. Prefer the one that caught the error.
        for transition in candidates:
            if transition.condition.name == cause.condition:
                return Choice(transition.to, transition)
        return Choice(candidates[0].to, candidates[0])

    def can_look_ahead(self, prior_step: str | None, state: State[Any] | None = None) -> bool:
        """Return whether the action after `prior_step` can be chosen without running user code.

        If so, `choose` can be called an extra time on `state` with no side effects.
        """
        for condition, _ in self._choices.get(prior_step or "", ()):
            if condition is not default and not condition.can_repeat(state or State()):
                return False
        return True

    def get_next_node(
        self, prior_step: str | None, state: State[Any], entrypoint: str
    ) -> Action | None:
        """Return the action that runs next, or None if no transition applies.

        Args:
            prior_step: The name of the last action that completed, or None if there is none yet.
            state: The state to evaluate the conditions on.
            entrypoint: The name of the action to return if `prior_step` is None.

        Raises:
            ValueError: The graph has no such entrypoint, or a condition reads a missing key.
        """
        choice = self.choose(prior_step, state, entrypoint)
        return None if choice is None else choice.action

    def get_action(self, action_name: str) -> Action:
        """Return the action with this name.

        Raises:
            ValueError: The graph has no such action.
        """
        if action_name not in self._actions_by_name:
            known_names = ", ".join(self._actions_by_name)
            raise ValueError(f"The graph has no action {action_name!r}. It has: {known_names}.")
        return self._actions_by_name[action_name]

    def get_actions_by_tag(self, tag: str) -> list[Action]:
        """Return the actions that have this tag.

        Raises:
            ValueError: No action has the tag.
        """
        tagged_actions = [action for action in self.actions if tag in action.tags]
        if not tagged_actions:
            raise ValueError(f"No action in the graph has the tag {tag!r}.")
        return tagged_actions

    def select_action_names(self, halts: Halts) -> set[str]:
        """Return the names of the actions that `halts` selects by name or by `@tag:<name>`.

        Raises:
            ValueError: A name or a tag matches no action.
        """
        if isinstance(halts, str):
            halts = [halts]
        names: set[str] = set()
        for selector in halts or ():
            if selector.startswith(_TAG_PREFIX):
                tag = selector.removeprefix(_TAG_PREFIX)
                names.update(action.name for action in self.get_actions_by_tag(tag))
            else:
                names.add(self.get_action(selector).name)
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
        """Draw the graph.

        Args:
            output_file_path: A file to save the picture in. Graphviz takes the image format from
                its extension, and uses PNG if it has none.
            include_conditions: Label the edges with their conditions.
            include_state: Show the keys that each action reads and writes.
            view: Open the saved picture in a viewer. This applies only to Graphviz.
            engine: `graphviz` or `mermaid`.
            write_dot: Save the DOT source beside the picture. This applies only to Graphviz.
            **engine_kwargs: Arguments for `graphviz.Digraph`.

        Returns:
            A `graphviz.Digraph`, or the Mermaid text.

        Raises:
            ImportError: The engine is `graphviz`, and that package is not installed.
            ValueError: The engine is unknown.
        """
        edges = [(edge.from_, edge.to, edge.condition) for edge in self.transitions]
        diagram = drawing.build_diagram(self.actions, edges, include_conditions, include_state)
        if engine == "mermaid":
            return drawing.render_mermaid(diagram, output_file_path)
        if engine == "graphviz":
            return drawing.render_graphviz(
                diagram, output_file_path, view, write_dot, engine_kwargs
            )
        raise ValueError(f"visualize() takes the engine 'graphviz' or 'mermaid', not {engine!r}.")

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        """Show the graph as a picture in a Jupyter notebook."""
        return self.visualize(include_conditions=True)._repr_mimebundle_(**kwargs)


class GraphBuilder:
    """A builder that collects actions, transitions and policies, and makes a `Graph` of them.

    Each `with_` method returns the builder, so that calls can be chained.
    """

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
        """Add actions. Each is a function decorated with `@action`, or an `Action` instance.

        Args:
            *action_list: Actions to add under their own names. A function's action gets the name of
                the function.
            **action_dict: Actions to add under the names of their keywords.

        Raises:
            ValueError: An argument is not an action, a positional `Action` has no name, or an
                `Action` that is passed by keyword already has one.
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
        """Add transitions. After an action, the first of its transitions that holds is taken.

        Args:
            *transitions: Tuples of (from, to) or (from, to, condition). `to` is an action's name,
                and `from` is a name or a list of names. The condition defaults to `default`, which
                always holds.

        Raises:
            ValueError: An argument has neither of those forms.
        """
        for spec in transitions:
            self.transitions += _parse_transition(spec)
        return self

    def with_policy(
        self, action: str, *, retry: Retry | None = None, timeout: float | timedelta | None = None
    ) -> GraphBuilder:
        """Give an action a retry, a timeout, or both. `build` checks the values.

        If two policies give an action the same setting, a policy by name wins over one by tag.
        Otherwise the later policy wins.

        Args:
            action: An action's name, or `@tag:<name>` for all the actions with that tag.
            retry: When and how often to run the action again after it fails.
            timeout: The time limit of each attempt, in seconds or as a `timedelta`. Only an async
                action can have one.

        Raises:
            ValueError: `action` is not a string.
        """
        if not isinstance(action, str):
            raise ValueError(f"with_policy() takes a name or '@tag:<name>', not {action!r}.")
        self.policies.append((action, Policy(retry, to_seconds(timeout))))
        return self

    def with_graph(self, graph: Graph) -> GraphBuilder:
        """Add the actions, transitions and policies of `graph`."""
        self.policies += graph.policies.items()
        self.actions += graph.actions
        for transition in graph.transitions:
            source, target = transition.from_.name, transition.to.name
            self.transitions.append((source, target, transition.condition))
        return self

    def build(self) -> Graph:
        """Check what was added, and return the graph.

        Raises:
            ValueError: There are no actions, two actions have the same name, a transition names an
                unknown action, an action has two default transitions, or a policy is invalid or
                does not fit its action.
        """
        actions_by_name = self._index_actions()
        self._check_transitions(actions_by_name)
        transitions = [
            Transition(actions_by_name[source], actions_by_name[target], condition)
            for source, target, condition in self.transitions
        ]
        graph = Graph(list(self.actions), transitions)
        # Policies by tag are applied first, so that policies by name override them.
        for selector, policy in self.policies:
            if selector.startswith(_TAG_PREFIX):
                _apply_policy(graph, selector, policy)
        for selector, policy in self.policies:
            if not selector.startswith(_TAG_PREFIX):
                _apply_policy(graph, selector, policy)
        return graph

    def _index_actions(self) -> dict[str, Action]:
        """Return the actions by name, after checking that there are some and their names differ."""
        if not self.actions:
            raise ValueError("The graph has no actions. Add some with with_actions().")
        actions_by_name: dict[str, Action] = {}
        for action in self.actions:
            if action.name in actions_by_name:
                raise ValueError(f"Two actions are named {action.name!r}. Rename one.")
            actions_by_name[action.name] = action
        return actions_by_name

    def _check_transitions(self, actions_by_name: dict[str, Action]) -> None:
        sources_with_default = set()
        for source, target, condition in self.transitions:
            for name in (source, target):
                if name not in actions_by_name:
                    raise ValueError(
                        f"The transition {source!r} -> {target!r} names {name!r}, which is not an "
                        "action. Add it with with_actions()."
                    )
            if condition.name == default.name:
                if source in sources_with_default:
                    raise ValueError(f"Action {source!r} has two default transitions. Remove one.")
                sources_with_default.add(source)


def _parse_transition(spec: TransitionSpec) -> list[tuple[str, str, Condition]]:
    """Return a (from, to, condition) tuple for each source action that `spec` names."""
    sources: object
    match spec:
        case (sources, str(target)):
            condition = default
        case (sources, str(target), Condition() as condition):
            pass
        case _:
            sources = None  # This leads to the error below.
    if isinstance(sources, str):
        return [(sources, target, condition)]
    if isinstance(sources, list | tuple) and all(isinstance(name, str) for name in sources):
        return [(name, target, condition) for name in sources]
    raise ValueError(f"{spec!r} is not a transition. Write (from, to) or (from, to, condition).")


def _apply_policy(graph: Graph, selector: str, policy: Policy) -> None:
    """Check `policy` and give it to each action that `selector`, a name or a tag, selects."""
    try:
        names = graph.select_action_names(selector)
    except ValueError as error:
        raise ValueError(f"The policy for {selector!r} is refused. {error}") from None
    for name in sorted(names):
        problem = policy.find_problem(graph.get_action(name))
        if problem:
            given_by = "" if name == selector else f", given by {selector!r},"
            raise ValueError(f"The policy for {name!r}{given_by} is refused: {problem}.")
        graph.policies[name] = policy.with_defaults_from(graph.policy_of(name))

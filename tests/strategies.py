"""Generated states, and generated edits to them."""

import copy

from hypothesis import strategies as st

KEYS = st.sampled_from(["a", "b", "c", "a/b", "~0", "", "0", "é"])
LEAVES = st.sampled_from(
    [None, True, False, 0, 1, 0.0, -0.0, 1.0, 2.5, 2**70, "", "x", "y", "\ud83d"]
)


def trees(leaves=LEAVES, keys=KEYS):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=5) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=8,
    )


def containers(value):
    if type(value) in (list, dict):
        yield value
        for item in value.values() if type(value) is dict else value:
            yield from containers(item)


def edit_in_place(data, values, new_values, keys=KEYS):
    """Make a few random edits anywhere in `values`."""
    for _ in range(data.draw(st.integers(0, 3))):
        target = data.draw(st.sampled_from(list(containers(values))))
        new = copy.deepcopy(data.draw(new_values))
        how = data.draw(st.sampled_from(["set", "insert", "drop", "slide", "reorder"]))
        if type(target) is dict:
            key = data.draw(KEYS if target is values else keys)
            old = target.pop(key, new) if how in ("drop", "reorder") else None
            if how != "drop":
                target[key] = old if how == "reorder" else new
        elif how == "insert" or not target:
            target.insert(data.draw(st.integers(0, len(target))), new)
        elif how == "reorder":
            target.reverse()
        elif how == "slide":
            target[:] = [*target[1:], new]
        else:
            index = data.draw(st.integers(0, len(target) - 1))
            target[index : index + 1] = [new] if how == "set" else []

"""The difference between two values that are made of Structs and dicts, entry by entry."""

from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

Value = TypeVar("Value")


class Patch(Struct, Generic[Value], array_like=True):
    # The new value, with only the new and changed entries in its dicts.
    changed: Value
    # The keys that are gone, by the path of fields to their dict.
    removed: dict[str, list[str]]

    def applied_to(self, old: Value) -> Value:
        """A new value. `old` stays as it is."""
        new: Value = _merged(old, self.changed, self.removed, "")
        return new


def patch_between(old: Value, new: Value) -> Patch[Value]:
    removed: dict[str, list[str]] = {}
    return Patch(_changed(old, new, removed, ""), removed)


def _changed(old: Any, new: Any, removed: dict[str, list[str]], path: str) -> Any:
    if isinstance(new, Struct):
        fields = {
            name: _changed(getattr(old, name), getattr(new, name), removed, f"{path}.{name}")
            for name in new.__struct_fields__
        }
        return replace(new, **fields)
    if not isinstance(new, dict):
        return new
    if old is new:
        return {}
    if gone := old.keys() - new.keys():
        removed[path] = sorted(gone)
    return {key: it for key, it in new.items() if old.get(key) is not it and old.get(key) != it}


def _merged(old: Any, changed: Any, removed: dict[str, list[str]], path: str) -> Any:
    if isinstance(changed, Struct):
        fields = {
            name: _merged(getattr(old, name), getattr(changed, name), removed, f"{path}.{name}")
            for name in changed.__struct_fields__
        }
        return replace(changed, **fields)
    if not isinstance(changed, dict):
        return changed
    if not changed and path not in removed:
        return old
    new = old | changed
    for key in removed.get(path, ()):
        del new[key]
    return new

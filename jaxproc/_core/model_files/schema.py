"""What a model file holds of one class. The names in the file are the format, and the attributes' names are free."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

type Fields = dict[str, Any]


def stored(names: str = "", /, **attributes: str) -> Mapping[str, str]:
    """Each name in the file, and its attribute. `stored("rank", run="_run")` stores `rank` and `_run`."""
    return frozendict({name: name for name in names.split()} | attributes)


@dataclass(frozen=True)
class Schema[Value]:
    """How one class is stored.

    Attributes:
        cls: The class.
        attributes: From `stored`.
        unsaved: Attributes that come back as None.
        write: Gives, by their names in the file, the fields that are not an attribute's plain value.
        build: Takes the fields by attribute, and makes the value. By default they are the class's arguments.
    """

    cls: type[Value]
    attributes: Mapping[str, str]
    unsaved: tuple[str, ...] = ()
    write: Callable[[Value], Fields] | None = None
    build: Callable[[Fields], Value | None] | None = None

    def fields_of(self, value: Value) -> Fields:
        plain = {name: getattr(value, attr) for name, attr in self.attributes.items() if hasattr(value, attr)}
        return plain if self.write is None else plain | self.write(value)

    def built_from(self, fields: Fields) -> Value | None:
        """A name that is not listed is a user's own attribute. A dot in front keeps it apart from the listed ones."""
        named = {self.attributes.get(name, name.removeprefix(".")): value for name, value in fields.items()}
        named |= dict.fromkeys(self.unsaved)
        return self.cls(**named) if self.build is None else self.build(named)


type Schemas = Mapping[str, Schema[Any]]
"""By the tag that each class has in the file."""

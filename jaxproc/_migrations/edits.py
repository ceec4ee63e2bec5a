"""What migrations are made of."""

from collections.abc import Callable, Mapping

from jaxproc._core.model_files.codec import Json

type Edit = Callable[[str, dict[str, Json]], Json]
"""From an object's tag and fields to its new JSON."""

type Migration = Mapping[str, Edit]
"""An edit for each tag that changes."""


def renamed(new_tag: str | None = None, /, **new_names: str | None) -> Edit:
    """An edit that gives an object a new tag, and fields new names. A field whose new name is None is dropped."""

    def edit(tag: str, fields: dict[str, Json]) -> Json:
        return {new_tag or tag: {new: value for old, value in fields.items() if (new := new_names.get(old, old))}}

    return edit


def estimator(**new_names: str | None) -> Edit:
    """`renamed`, for an estimator of format 2, which stored every attribute that it happened to have.

    A user's own attribute stays, and gets a dot in front if it has one of the new names.
    """
    return renamed(**{name: f".{name}" for name in new_names.values() if name} | new_names, mesh=None)

"""Older model files, brought up to today's format one version at a time.

A migration rewrites the header's JSON before any object is built. It imports no model, so it never has to change.
"""

from jaxproc._core.model_files.codec import Json
from jaxproc._migrations import fm, graphgru, hawkes
from jaxproc._migrations.edits import Migration

FORMAT = 4

_MIGRATIONS = {"fm": fm.FROM_FORMAT, "graphgru": graphgru.FROM_FORMAT, "hawkes": hawkes.FROM_FORMAT}


def migrated(tree: Json, family: str, version: int) -> Json:
    """The header's model, of this family and format, as today's format has it."""
    migrations = _MIGRATIONS[family]
    for older in range(version, FORMAT):
        tree = _rewritten(tree, migrations.get(older, {}))
    return tree


def _rewritten(node: Json, migration: Migration) -> Json:
    """Inner objects first."""
    if not isinstance(node, dict):
        return [_rewritten(entry, migration) for entry in node] if isinstance(node, list) else node
    ((tag, content),) = node.items()
    if not isinstance(content, dict):
        return {tag: _rewritten(content, migration)}
    fields = {name: _rewritten(field, migration) for name, field in content.items()}
    return migration[tag](tag, fields) if tag in migration else {tag: fields}

"""Migrations for the factorization machines."""

from jaxproc._migrations.edits import Migration

FROM_FORMAT: dict[int, Migration] = {}

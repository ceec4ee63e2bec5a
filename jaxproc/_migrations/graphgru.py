"""Migrations for the forecaster."""

from jaxproc._migrations.edits import Migration

FROM_FORMAT: dict[int, Migration] = {}

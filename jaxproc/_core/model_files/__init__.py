"""Objects as JSON beside plain arrays, in files that are written whole or not at all."""

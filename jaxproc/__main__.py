from jaxproc.cli import program

raise SystemExit(program())

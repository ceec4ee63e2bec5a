from jaxproc.cli import main

raise SystemExit(main())

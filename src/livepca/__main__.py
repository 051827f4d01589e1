"""`python -m livepca` is the `livepca` command."""

from livepca._cli import main

raise SystemExit(main())

from onionlite.cli.main import main

raise SystemExit(main())

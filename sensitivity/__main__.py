from sensitivity.cli import main

raise SystemExit(main())

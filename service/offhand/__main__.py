from offhand.cli import main

raise SystemExit(main())

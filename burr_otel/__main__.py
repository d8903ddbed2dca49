from burr_otel.cli import main

raise SystemExit(main())

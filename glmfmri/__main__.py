from glmfmri.cli import main

raise SystemExit(main())

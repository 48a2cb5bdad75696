"""`python -m irl_lib`."""

import sys

from irl_lib.cli.main import main

sys.exit(main())

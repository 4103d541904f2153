import sys

from fastnms.tools.cli import main

sys.exit(main())

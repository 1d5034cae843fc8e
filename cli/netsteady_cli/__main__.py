import sys

from netsteady_cli.main import main

sys.exit(main())

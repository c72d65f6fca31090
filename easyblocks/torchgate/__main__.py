import sys

from torchgate.cli import main

sys.exit(main())

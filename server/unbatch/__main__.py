import sys

from unbatch.cli import main

sys.exit(main())

import sys

from unbatch_client.load.cli import main

sys.exit(main(sys.argv[1:]))

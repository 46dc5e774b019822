"""`python -m unbatch_client.score`, for where the client is installed without the server."""

import sys

from unbatch_client.score.cli import main

sys.exit(main(sys.argv[1:]))

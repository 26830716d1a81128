"""`python -m lstnet_pl`"""

import sys

from lstnet_pl.runs.cli import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

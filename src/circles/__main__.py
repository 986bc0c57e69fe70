"""`python -m circles`."""

import sys

from circles.cli import main

if __name__ == "__main__":
    sys.exit(main())

"""`python -m codesign`."""

import sys

from codesign.cli.main import program

sys.exit(program())

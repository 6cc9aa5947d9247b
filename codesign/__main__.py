"""`python -m codesign`."""

import sys

from codesign.api.cli.main import program

sys.exit(program())

"""`python -m mvkubric` is the command line."""

from mvkubric.cli import main

main()

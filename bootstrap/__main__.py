"""`python -m bootstrap`."""

from bootstrap.cli.main import main

main()

"""`python -m pbstream` is the command."""

from pbstream.cli import main

if __name__ == "__main__":
    main()

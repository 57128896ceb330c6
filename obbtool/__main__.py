"""`python -m obbtool`."""

from obbtool.cli import main

if __name__ == "__main__":
    main()

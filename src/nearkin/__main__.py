"""The entry point of `python -m nearkin`."""

from nearkin.cli.main import main

if __name__ == "__main__":
    main()
